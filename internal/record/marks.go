package record

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/kubenode"
	"lastcall/internal/nth"
)

// Mark names what a drain can do without.
type Mark string

const (
	noticeTaints   Mark = "taints"
	exclusionLabel Mark = "exclusion"
	outOfService   Mark = "out-of-service"
)

// Fallbacks are the values of Record.Refused to try, in order, when admission denies a write.
var Fallbacks = [][]Mark{{noticeTaints}, {exclusionLabel}, {noticeTaints, exclusionLabel}, {noticeTaints, exclusionLabel, outOfService}}

// Marks are what Lastcall itself has put on a node, and all that it takes off.
type Marks struct {
	Cordon   bool     `json:"cordon,omitempty"`
	Excluded bool     `json:"excluded,omitempty"`
	Taints   []string `json:"taints,omitempty"`
}

func (m Marks) IsZero() bool { return !m.Cordon && !m.Excluded && len(m.Taints) == 0 }

// evidentMarks stands in for a record that is lost. NTH and people use the same
// taints, so those count only on a node that Lastcall has plainly marked.
func evidentMarks(node *corev1.Node) (m Marks) {
	m.Cordon, _ = kubenode.CordonedByUs(node)
	m.Excluded = node.Labels[corev1.LabelNodeExcludeBalancers] == kubenode.ExcludedBy
	if m.IsZero() && node.Labels[kubenode.MarkLabel] == "" {
		return m
	}
	for _, t := range node.Spec.Taints {
		if mayBeOurs(t) {
			m.Taints = append(m.Taints, t.Key)
		}
	}
	return m
}

func mayBeOurs(t corev1.Taint) bool {
	return strings.HasPrefix(t.Key, nth.TaintPrefix) || t.Key == corev1.TaintNodeOutOfService
}

// Apply returns the node as it should be: with the marks that the notices call
// for, without those that they no longer do, and with the record on it. The
// messages that are now due go to owner.
func (r *Record) Apply(node *corev1.Node, s config.Settings, owner string, now time.Time) *corev1.Node {
	v := r.Decide(node, s, now)
	if !v.Goal().IsWork() {
		r.reset()
	}
	node = node.DeepCopy()
	if node.Labels == nil {
		node.Labels = map[string]string{}
	}
	if node.Annotations == nil {
		node.Annotations = map[string]string{}
	}

	// A node that could stay keeps taking pods until it has a slot, and any node keeps its
	// traffic until then: a whole group may be waiting.
	draining := !r.Began.IsZero()
	closed := v.Action == config.Cordon || v.Action == config.Evict && (draining || !v.Voluntary())
	r.cordon(node, closed)
	r.exclude(node, closed && draining && s.ExcludeFromLoadBalancers && !r.KeepTraffic && r.allows(exclusionLabel), now)
	r.taint(node, r.taints(v, s, closed, now))
	if closed && r.BootID == "" {
		r.BootID = node.Status.NodeInfo.BootID
	}

	r.assignMessages(v, s.Actions, owner)
	r.store(node)
	return node
}

// Applied is Apply on a copy of the record.
func (r Record) Applied(node *corev1.Node, s config.Settings, owner string, now time.Time) *corev1.Node {
	r = r.Clone()
	return r.Apply(node, s, owner, now)
}

// reset forgets a drain that is no longer called for, and so stops it.
func (r *Record) reset() {
	*r = Record{Group: r.Group, By: r.By, Notices: r.Notices, Marks: r.Marks, Messages: r.Messages}
	delete(r.Messages, Started)
	delete(r.Messages, Blocked)
	delete(r.Messages, Finished)
}

func (r Record) allows(m Mark) bool { return !slices.Contains(r.Refused, m) }

func (r *Record) cordon(node *corev1.Node, wanted bool) {
	switch {
	case wanted && !node.Spec.Unschedulable:
		node.Spec.Unschedulable, r.Marks.Cordon = true, true
	case !wanted && r.Marks.Cordon:
		// Someone may have lifted our cordon, and then made their own.
		ours, known := kubenode.CordonedByUs(node)
		node.Spec.Unschedulable, r.Marks.Cordon = node.Spec.Unschedulable && known && !ours, false
	}
}

func (r *Record) exclude(node *corev1.Node, wanted bool, now time.Time) {
	value, present := node.Labels[corev1.LabelNodeExcludeBalancers]
	switch {
	case wanted && !present:
		node.Labels[corev1.LabelNodeExcludeBalancers], r.Marks.Excluded = kubenode.ExcludedBy, true
		r.Excluded = drain.Earliest(r.Excluded, now.UTC().Truncate(time.Millisecond))
	case !wanted && r.Marks.Excluded:
		if r.Marks.Excluded = false; value == kubenode.ExcludedBy {
			delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		}
	}
}

func (r Record) taints(v Verdict, s config.Settings, closed bool, now time.Time) (wanted []corev1.Taint) {
	for _, n := range r.Notices {
		if key, value, ok := nth.Taint(n); ok && closed && s.TaintNode && r.allows(noticeTaints) && n.Action(s.Actions, now) >= config.Cordon {
			effect := corev1.TaintEffect(s.TaintEffect)
			if effect == corev1.TaintEffectNoExecute && n.Unconfirmed {
				effect = corev1.TaintEffectNoSchedule // NoExecute heeds no budget.
			}
			wanted = append(wanted, corev1.Taint{Key: key, Value: value, Effect: effect})
		}
	}
	if v.Off && s.TaintOutOfService && r.allows(outOfService) {
		wanted = append(wanted, corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute})
	}
	return wanted
}

func (r *Record) taint(node *corev1.Node, wanted []corev1.Taint) {
	has := func(taints []corev1.Taint, key string) bool {
		return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == key })
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		// The record alone is not proof: a kubelet could list any taint there.
		return mayBeOurs(t) && slices.Contains(r.Marks.Taints, t.Key) && !has(wanted, t.Key)
	})
	r.Marks.Taints = slices.DeleteFunc(r.Marks.Taints, func(key string) bool { return !has(wanted, key) || !has(node.Spec.Taints, key) })
	for _, t := range wanted {
		if !has(node.Spec.Taints, t.Key) {
			node.Spec.Taints, r.Marks.Taints = append(node.Spec.Taints, t), append(r.Marks.Taints, t.Key)
		}
	}
}
