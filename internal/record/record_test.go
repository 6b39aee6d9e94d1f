package record

import (
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/notice"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line still overrides it.
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

const id = "i-0123456789abcdef0"

var now = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func settings(vars ...string) config.Settings {
	s, err := config.Load(append(vars, "CLUSTER_NAMES=demo"))
	if err != nil {
		panic(err)
	}
	return s
}

func newNode() *corev1.Node {
	return &corev1.Node{
		Name: "worker",
		Spec: corev1.NodeSpec{ProviderID: "aws:///us-east-1a/" + id},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{BootID: "first"},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func given(kind notice.Kind, startsIn time.Duration, detail string) notice.Notice {
	n := notice.Notice{Kind: kind, Instance: id, Source: notice.AWS, Time: now, Detail: detail}
	if startsIn != 0 {
		n.Start = now.Add(startsIn)
	}
	return n
}

func unconfirmed(n notice.Notice) notice.Notice { n.Unconfirmed = true; return n }
func withdrawn(n notice.Notice) notice.Notice   { n.Withdrawn = true; return n }
func later(n notice.Notice) notice.Notice       { n.Time = n.Time.Add(time.Second); return n }

var (
	spot      = given(notice.Spot, 2*time.Minute, "terminate")
	hook      = given(notice.Terminate, 8*time.Hour, "")
	rebalance = given(notice.Rebalance, 0, "")
	reboot    = given(notice.Maintenance, 30*time.Minute, "system-reboot")
	retire    = given(notice.Retirement, 14*24*time.Hour, "instance-retirement")
	stopping  = given(notice.State, 0, notice.Stopping)
	stopped   = given(notice.State, 0, notice.Stopped)
	running   = later(given(notice.State, 0, notice.Running))
)

// reconcile is what an invocation does to a node.
func reconcile(node *corev1.Node, s config.Settings, at time.Time, notices ...notice.Notice) (*corev1.Node, Verdict) {
	r, _ := Read(node)
	r.Merge(notices, node, s.Actions, at)
	v := r.Decide(node, s, at)
	if v.Action == config.Evict {
		r.Begin(at)
	}
	return r.Apply(node, s, "me", at), v
}

func marks(node *corev1.Node) string {
	var all []string
	if node.Spec.Unschedulable {
		all = append(all, "cordon")
	}
	if _, ok := node.Labels[corev1.LabelNodeExcludeBalancers]; ok {
		all = append(all, "exclude")
	}
	for _, t := range node.Spec.Taints {
		all = append(all, t.Key[strings.IndexByte(t.Key, '/')+1:])
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestNoticesLeadToActionsAndMarks(t *testing.T) {
	type n = []notice.Notice
	for _, c := range []struct {
		name    string
		setting string
		notices n
		after   time.Duration
		action  config.Action
		firm    bool
		marks   string
	}{
		{"spot", "", n{spot}, 0, config.Evict, true, "cordon exclude spot-itn"},
		{"a shim's word is not firm", "", n{unconfirmed(spot)}, 0, config.Evict, false, "cordon exclude spot-itn"},
		{"and is undone if the node lives on", "", n{unconfirmed(spot)}, 3 * time.Minute, config.Ignore, false, ""},
		{"cordon only", "CORDON_ONLY=true", n{hook}, 0, config.Cordon, true, "asg-lifecycle-termination cordon"},
		{"no taints", "TAINT_NODE=false", n{spot}, 0, config.Evict, true, "cordon exclude"},
		{"a recommendation is announced", "", n{rebalance}, 0, config.Announce, false, ""},
		{"or drained", "REBALANCE_ACTION=drain", n{rebalance}, 0, config.Evict, false, "cordon exclude rebalance-recommendation"},
		{"and expires", "REBALANCE_ACTION=drain", n{rebalance}, 30 * time.Minute, config.Ignore, false, ""},
		{"a distant retirement is announced", "", n{retire}, 0, config.Announce, false, ""},
		{"and drained a day before", "", n{retire}, 13 * 24 * time.Hour, config.Evict, true, "cordon exclude scheduled-maintenance"},
		{"a reboot is never firm", "", n{reboot}, 0, config.Evict, false, "cordon exclude scheduled-maintenance"},
		{"a cancelled one ends", "", n{reboot, withdrawn(reboot)}, 0, config.Ignore, false, ""},
		{"but not on a shim's word", "", n{reboot, unconfirmed(withdrawn(reboot))}, 0, config.Evict, false, "cordon exclude scheduled-maintenance"},
		{"a stopping machine is not yet out of service", "", n{stopping}, 0, config.Evict, true, "cordon exclude"},
		{"a stopped one is", "", n{stopping, stopped}, 0, config.Cordon, false, "cordon out-of-service"},
		{"even if the write of its stopping comes last", "", n{stopped, stopping}, 0, config.Cordon, false, "cordon out-of-service"},
		{"but it may have started and be stopping again", "", n{stopped, later(stopping)}, 0, config.Evict, true, "cordon exclude"},
		{"a hibernated one never", "", n{given(notice.State, 0, notice.Hibernated)}, 0, config.Cordon, false, "cordon"},
		{"a restart ends what came before", "", n{spot, stopped, running}, 0, config.Ignore, false, ""},
		{"a late start event does not end what came after", "", n{later(later(spot)), running}, 0, config.Evict, true, "cordon exclude spot-itn"},
		{"only a launch ends a stay in the warm pool", "", n{hook, running}, 0, config.Evict, true, "asg-lifecycle-termination cordon exclude"},
		{"as here", "", n{hook, stopped, later(given(notice.Launch, 0, ""))}, 0, config.Ignore, false, ""},
	} {
		node, v := reconcile(newNode(), settings(c.setting), now.Add(c.after), c.notices...)
		if v.Action != c.action || v.Terms.Firm != c.firm || marks(node) != c.marks {
			t.Errorf("%s: got %v, firm %t, marks %q; want %v, %t, %q", c.name, v.Action, v.Terms.Firm, marks(node), c.action, c.firm, c.marks)
		}
	}
}

func TestOrderAndRepetitionOfNoticesDoNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := settings()
		notices := rapid.SliceOfN(rapid.SampledFrom([]notice.Notice{spot, unconfirmed(spot), hook, rebalance, reboot, retire, stopping}), 1, 7).Draw(t, "notices")
		_, want := reconcile(newNode(), s, now, notices...)

		node, got := newNode(), Verdict{}
		for _, n := range rapid.Permutation(slices.Concat(notices, notices)).Draw(t, "order") {
			node, got = reconcile(node, s, now, n)
		}
		if got.Goal() != want.Goal() || got.Terms.Firm != want.Terms.Firm {
			t.Errorf("got %q, want %q", got.Goal(), want.Goal())
		}
	})
}

func TestNodeThatSurvivesEndsAsItBegan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, original := settings("REBALANCE_ACTION=drain"), newNode()
		original.Spec.Unschedulable = rapid.Bool().Draw(t, "cordoned by an operator")
		if rapid.Bool().Draw(t, "excluded by another") {
			original.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: "true"}
		}
		for _, key := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"team", "aws-node-termination-handler/spot-itn", corev1.TaintNodeOutOfService}), rapid.ID).Draw(t, "taints") {
			original.Spec.Taints = append(original.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}

		node := original
		for _, n := range rapid.SliceOf(rapid.SampledFrom([]notice.Notice{spot, unconfirmed(hook), rebalance, reboot, retire, stopping, stopped})).Draw(t, "notices") {
			node, _ = reconcile(node, s, now, n)
		}
		if node, _ = reconcile(node, s, now.Add(time.Hour), running); !equality.Semantic.DeepEqual(node, original) {
			t.Errorf("got %+v, want %+v", node, original)
		}
	})
}

func TestRebootEndsMaintenanceOnlyWhenTheNodeIsReady(t *testing.T) {
	node, _ := reconcile(newNode(), settings(), now, reboot)
	node.Status.NodeInfo.BootID, node.Status.Conditions[0].Status = "second", corev1.ConditionFalse
	if node, _ = reconcile(node, settings(), now); marks(node) == "" {
		t.Error("the marks came off before the node was Ready")
	}
	back := reboot.Start.Add(time.Minute)
	node.Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(back)}
	node, _ = reconcile(node, settings(), back)
	if node, _ = reconcile(node, settings(), back, reboot); marks(node) != "" {
		t.Errorf("after the reboot and a late copy of its notice, the node has %q", marks(node))
	}
}

func TestMachineThatHasReportedSinceIsNotOutOfService(t *testing.T) {
	for reported, want := range map[time.Duration]string{-time.Second: "cordon out-of-service", time.Second: "cordon out-of-service", time.Minute: ""} {
		node := newNode()
		node.Status.Conditions[0].LastHeartbeatTime = metav1.NewTime(now.Add(reported))
		if node, _ = reconcile(node, settings(), now.Add(2*time.Minute), stopped); marks(node) != want {
			t.Errorf("with a heartbeat %v after the stop, the node has %q, want %q", reported, marks(node), want)
		}
	}
}

func TestForgedRecordReachesNothingElse(t *testing.T) {
	node := newNode()
	node.Spec.Taints = []corev1.Taint{{Key: "quarantine", Effect: corev1.TaintEffectNoSchedule}}
	node.Annotations = map[string]string{Annotation: `{"version":1,"marks":{"taints":["quarantine"]},"lease":{"until":"2999-01-01T00:00:00Z"},
		"notices":[{"kind":"spot","instance":"i-0fff","time":"2027-01-01T00:00:00Z"}]}`}
	r, err := Read(node)
	if after, _ := reconcile(node, settings(), now); err != nil || len(r.Notices) > 0 || r.Lease.Valid(now) || marks(after) != "quarantine" {
		t.Errorf("read %+v, %v; the node has %q", r, err, marks(after))
	}
}

// Every later release must read this whole. Never edit it: add the next version beside it.
const version1 = `{"version":1,"group":"workers","notices":[{"kind":"maintenance","instance":"i-0123456789abcdef0","source":"shim","id":"e-1",` +
	`"detail":"system-reboot","time":"2027-01-01T00:00:00Z","start":"2027-01-01T00:30:00Z","end":"2027-01-01T01:00:00Z","unconfirmed":true}],` +
	`"marks":{"cordon":true,"excluded":true,"taints":["t"]},"bootID":"first","lease":{"owner":"me","until":"2027-01-01T00:00:30Z","parked":true,"turn":true},` +
	`"began":"2027-01-01T00:00:00Z","emptied":"2027-01-01T00:00:00Z","settled":"goal","told":{"started":"me"},` +
	`"tally":{"evicted":3,"overridden":1,"leftBehind":0,"notes":[{"pod":"a/b","fate":"overridden","reason":"why"}]}}`

func TestVersion1OpensWhole(t *testing.T) {
	node := newNode()
	node.Labels, node.Annotations = map[string]string{}, map[string]string{Annotation: version1}
	got, err := Read(node)
	want := Record{
		Version: 1, Group: "workers", Notices: []notice.Notice{{
			Kind: notice.Maintenance, Instance: id, Source: notice.Shim, ID: "e-1", Detail: "system-reboot",
			Time: now, Start: now.Add(30 * time.Minute), End: now.Add(time.Hour), Unconfirmed: true,
		}},
		Marks: Marks{Cordon: true, Excluded: true, Taints: []string{"t"}}, BootID: "first",
		Lease: Lease{Owner: "me", Until: now.Add(30 * time.Second), Parked: true, Slot: true},
		Began: now, Emptied: now, Settled: "goal", Messages: map[string]string{Started: "me"},
		Tally: drain.Tally{Evicted: 3, Overridden: 1, Notes: []drain.Note{{Pod: "a/b", Fate: drain.Overridden, Reason: "why"}}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDeadInvocationHoldsNoPlace(t *testing.T) {
	live, dead := now.Add(time.Second), now.Add(-time.Second)
	draining, waiting, _ := Ahead("i-5", []Peer{
		{Instance: "i-1", Lease: Lease{Until: live, Slot: true}}, {Instance: "i-2", Lease: Lease{Until: live, Slot: true, Parked: true}}, {Instance: "i-3", Lease: Lease{Until: dead, Slot: true}},
		{Instance: "i-4", Lease: Lease{Until: live}}, {Instance: "i-0", Lease: Lease{Until: live, Parked: true}}, {Instance: "i-6", Lease: Lease{Until: live}},
	}, now)
	if draining != 2 || waiting != 1 {
		t.Errorf("%d draining and %d waiting ahead, want 2 and 1", draining, waiting)
	}
}

func TestTheEndIsToldOnceThoughANoticeCrossesIt(t *testing.T) {
	s, node := settings(), newNode()
	r := Record{Notices: []notice.Notice{notice.Interruption(id, "terminate", now)}}
	r.Begin(now)
	node = r.Apply(node, s, "first", now)
	reached := r.Decide(node, s, now)

	r.Add(notice.Shutdown(id, notice.AWS, now))
	r.Finish(reached, node, s, "first", now)
	node = r.Apply(node, s, "second", now)
	unfinished := r.Unfinished(r.Decide(node, s, now))
	r.Finish(r.Decide(node, s, now), node, s, "second", now)

	if !unfinished || r.Messages[Finished] != "first" {
		t.Errorf("the new notice was left to do: %t, and the messages are %v", unfinished, r.Messages)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(version1)
	f.Add(`{"version":1,"notices":[{"kind":"terminate","instance":"` + id + `","start":"0001-01-01T00:00:01Z"}]}`)
	f.Add(strings.Repeat("[", MaxSize+1))
	s := settings()
	f.Fuzz(func(t *testing.T, text string) {
		node := newNode()
		node.Annotations = map[string]string{Annotation: text}
		node, _ = reconcile(node, s, now, spot)
		if r, err := Read(node); err != nil || !node.Spec.Unschedulable || len(r.Notices) == 0 {
			t.Errorf("the record kept a spot notice from taking effect: %v", err)
		}
	})
}
