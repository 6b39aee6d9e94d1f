package notice

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

const id = "i-0123456789abcdef0"

var (
	sent = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	now  = sent.Add(time.Second)
)

func event(source, kind, detail string) string {
	return fmt.Sprintf(`{"id":"e","source":%q,"detail-type":%q,"time":"2027-01-01T12:00:00.000Z","resources":"bare","detail":%s}`, source, kind, detail)
}

func report(detail string) string {
	return event(ShimSource, "arn:aws:ec2:us-east-1:123456789012:instance/"+id, detail)
}

const spotWarning = "EC2 Spot Instance Interruption Warning"

func TestEventsBecomeNotices(t *testing.T) {
	june := time.Date(2027, 6, 3, 5, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		payload string
		want    []Notice
	}{
		"a spot deadline counts from the event": {
			event("aws.ec2", spotWarning, `{"instance-id":"`+id+`","instance-action":"stop"}`),
			[]Notice{{Kind: Spot, Instance: id, Source: AWS, ID: "e", Detail: "stop", Time: sent, Start: sent.Add(2 * time.Minute)}},
		},
		"hibernation has no lead time, however a sample is typed": {
			strings.Replace(event("aws.ec2", spotWarning, `{"instance-id":" `+id+`","instance-action":"Hibernate "}`), "T12:00:00.000Z", " 13:00:00+01:00", 1),
			[]Notice{{Kind: Spot, Instance: id, Source: AWS, ID: "e", Detail: "hibernate", Time: sent, Start: sent}},
		},
		"Health names each instance once, by ID or ARN, with a one-digit day and no end": {
			event("aws.health", "AWS Health Event", `{"eventArn":"a/b/c","service":"EC2","eventTypeCategory":"scheduledChange","eventTypeCode":"AWS_EC2_INSTANCE_STOP_SCHEDULED",
				"startTime":"Thu, 3 Jun 2027 05:00:00 GMT","affectedEntities":[{"entityValue":"i-1"},{"entityValue":"i-1"},{"entityValue":"h-1"},
				{"entityValue":"arn:aws:ec2:us-east-1:1:instance/i-2","status":"RESOLVED"}]}`),
			[]Notice{
				{Kind: Retirement, Instance: "i-1", Source: AWS, ID: "c", Detail: "AWS_EC2_INSTANCE_STOP_SCHEDULED", Time: sent, Start: june},
				{Kind: Retirement, Instance: "i-2", Source: AWS, ID: "c", Detail: "AWS_EC2_INSTANCE_STOP_SCHEDULED", Time: sent, Start: june, Withdrawn: true},
			},
		},
		"a shim speaks only of itself, and cannot put the deadline off": {
			report(`{"version":1,"kind":"spot","action":"terminate","time":"2027-06-03T05:00:00Z","instance-id":"i-0fff","instance":"i-0fff"}`),
			[]Notice{{Kind: Spot, Instance: id, Source: Shim, ID: "e", Detail: "terminate", Time: sent, Start: sent.Add(2 * time.Minute), Unconfirmed: true}},
		},
		// Every later release must read this whole: it may be in flight during an upgrade.
		"a handover of version 1": {
			`{"lastcall":"resume","version":1,"instance":"i-1","notices":[{"kind":"terminate","instance":"i-1","source":"aws","time":"2027-01-01T12:00:00Z","start":"2027-06-03T05:00:00Z"},{"kind":"spot","instance":"i-2"}]}`,
			[]Notice{{Kind: Terminate, Instance: "i-1", Source: AWS, Time: sent, Start: june}},
		},
	} {
		if got, err := Parse([]byte(c.payload), now); err != nil || !reflect.DeepEqual(got.Notices, c.want) {
			t.Errorf("%s:\ngot  %+v, %v\nwant %+v", name, got.Notices, err, c.want)
		}
	}
}

func TestUnusableEventsSayWhy(t *testing.T) {
	for payload, want := range map[string]string{
		``:     "malformed event",
		`[1]`:  "malformed event",
		`null`: "not an event that Lastcall handles",
		`{"Event":"autoscaling:TEST_NOTIFICATION"}`:                                         "not an event that Lastcall handles",
		`{"lastcall":"drain"}`:                                                              "not an instance ID",
		`{"lastcall":"status","instance":"a,b"}`:                                            "not an instance ID",
		`{"lastcall":"evict"}`:                                                              `"evict" is not one of the commands`,
		`{"lastcall":"plan"}`:                                                               "not an instance ID",
		`{"lastcall":"resume","version":2}`:                                                 "version 2",
		`{"source":"aws.ec2","detail-type":"` + spotWarning + `"}`:                          "no time",
		event("aws.ec2", spotWarning, `{"instance-id":"i-*"}`):                              "not an instance ID",
		event("aws.ec2", spotWarning, `"text"`):                                             "malformed detail",
		event("aws.ec2", "EC2 Instance State-change Notification", `{"instance-id":"i-1"}`): "calls for nothing",
		event("aws.health", "AWS Health Event", `{"service":"RDS"}`):                        "not a scheduled change",
		event(ShimSource, spotWarning, `{"version":1,"kind":"spot"}`):                       "must be its instance's ARN",
		report(`{"version":1,"kind":"spot","time":"tomorrow"}`):                             `"tomorrow" is not a time`,
		strings.Repeat(" ", MaxEventSize+1):                                                 "the limit is",
	} {
		if _, err := Parse([]byte(payload), now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", payload, err, want)
		}
	}
}

func samples(t testing.TB) map[string][]byte {
	paths, _ := filepath.Glob("../../events/*.json")
	all := map[string][]byte{}
	for _, path := range paths {
		payload, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all[filepath.Base(path)] = payload
	}
	if len(all) == 0 {
		t.Fatal("no samples")
	}
	return all
}

func TestEverySampleParsesAlsoAsWindowsSavesIt(t *testing.T) {
	for name, payload := range samples(t) {
		want, err := Parse(payload, now)
		got, other := Parse([]byte("\ufeff"+strings.ReplaceAll(string(payload), "\n", "\r\n")), now)
		if err != nil || other != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v, %v", name, err, other)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, payload := range samples(f) {
		f.Add(payload)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		e, err := Parse(payload, now)
		if err != nil {
			return
		}
		for _, n := range e.Notices {
			if _, err := json.Marshal(n); err != nil || checkInstance(n.Instance) != nil || e.Command == "" && (n.Time.After(now) || n.Source == Shim != n.Unconfirmed) {
				t.Errorf("accepted %+v: %v", n, err)
			}
		}
	})
}
