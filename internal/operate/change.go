package operate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/dryrun"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/operate/wire"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

// refusal is why a command is not carried out. Unlike other errors, it is an answer.
type refusal string

func (r refusal) Error() string { return string(r) }

// target is a node that may be changed.
type target struct {
	verify.Request
	client *cluster.Client
	node   *corev1.Node
	manual notice.Notice
}

// change carries out drain, undo, pause or unpause, and logs that it was asked to.
func (o Operator) change(ctx context.Context, command notice.Command, ref wire.Ref) (wire.Receipt, error) {
	receipt := wire.Receipt{Ref: ref, Outcome: wire.Accepted}
	t, err := o.admit(ctx, ref)
	if err == nil {
		ctx := dryrun.Set(ctx, false) // A tag can make a node of a dry stack live.
		receipt.Ref = refTo(t.client.Name, t.node)
		switch command {
		case wire.DrainCommand:
			receipt.Reason, err = "the drain is starting", o.drain(ctx, t)
		case wire.UndoCommand:
			receipt.Reason, err = "the drain is being undone", o.undo(ctx, t)
		case wire.PauseCommand:
			receipt.Reason, err = "the node is paused", annotate(ctx, t, "true")
		case wire.UnpauseCommand:
			receipt.Reason, err = "the node's own pause is lifted", o.unpause(ctx, t)
		}
	}
	if why, refused := errors.AsType[refusal](err); refused {
		receipt.Outcome, receipt.Reason, err = wire.Refused, string(why), nil
	} else if err != nil {
		receipt.Outcome, receipt.Reason = string(report.Failed), err.Error()
	}
	o.Report.Log(ctx).Info("operator request", "command", string(command), report.KeyCluster, receipt.Cluster, report.KeyNode, receipt.Node,
		report.KeyInstance, receipt.Instance, "outcome", receipt.Outcome, report.KeyReason, receipt.Reason)
	return receipt, err
}

// admit holds every command to the tests that a drain by hand has to pass.
func (o Operator) admit(ctx context.Context, ref wire.Ref) (t target, err error) {
	t.manual = notice.OnDemand(ref.Instance, time.Now().UTC())
	t.Request = verify.Request{Instance: fleet.Instance{ID: ref.Instance}, Notices: []notice.Notice{t.manual}, Command: notice.Resume, Settings: o.Settings}
	switch route, why, err := o.Verifier.Verify(ctx, &t.Request, nil); {
	case err != nil:
		return t, err
	case !t.Instance.Ours():
		return t, refusal("not ours: " + t.Instance.WhyNot)
	case route != verify.Reconcile:
		return t, refusal(why)
	}

	err = briefly.Do(ctx, func(ctx context.Context) (err error) {
		t.client, t.node, err = o.Verifier.Nodes.Find(ctx, &t.Instance, false)
		return err
	}, cluster.ErrNoNode, cluster.ErrNoCluster)
	switch {
	case cluster.IsAbsent(err):
		return t, refusal(err.Error())
	case err != nil:
		return t, err
	// A kubelet chooses its own provider ID, and must not turn a command on another node.
	case cmp.Or(ref.Cluster, t.client.Name) != t.client.Name, cmp.Or(ref.Node, t.node.Name) != t.node.Name:
		return t, refusal(fmt.Sprintf("%s is the node %s of the cluster %s", ref.Instance, t.node.Name, t.client.Name))
	}
	return t, nil
}

// drain first restarts a drain that has ended, so that status does not show that one's result.
func (o Operator) drain(ctx context.Context, t target) error {
	if err := briefly.Do(ctx, func(ctx context.Context) error {
		node, err := cluster.Nodes.Get(ctx, t.client, "", t.node.Name)
		if err != nil {
			return err
		}
		if r, _ := record.Read(node); r.HasEnded() && node.UID == t.node.UID {
			_, err = t.client.UpdateNode(ctx, node, r.Restarted(node, time.Now()))
		}
		return err
	}); err != nil {
		return err
	}
	return o.Resume(ctx, notice.Handover(t.Instance.ID, []notice.Notice{t.manual}))
}

func (o Operator) undo(ctx context.Context, t target) error {
	r, _ := record.Read(t.node) // The marks of a broken one are taken off too.
	switch _, manual := r.Notice(notice.Manual); {
	case !manual && len(r.Notices) > 0:
		return refusal(fmt.Sprintf("only a drain by hand can be undone, and this node has a %s notice; pause holds its drain", r.Notices[0].Kind))
	case !manual && r.Marks.IsZero():
		return refusal("the node has no drain to undo")
	}
	t.manual.Withdrawn = true
	return o.Resume(ctx, notice.Handover(t.Instance.ID, []notice.Notice{t.manual}))
}

// unpause spares a parked drain the wait for the next sweep.
func (o Operator) unpause(ctx context.Context, t target) error {
	if err := annotate(ctx, t, nil); err != nil {
		return err
	}
	if r, _ := record.Read(t.node); r.Lease.Parked {
		return o.Resume(ctx, notice.Handover(t.Instance.ID, nil))
	}
	return nil
}

// annotate sets the pause, or removes it for nil, if the node is still the same one.
func annotate(ctx context.Context, t target, value any) error {
	patch, _ := json.Marshal(map[string]any{ // Plain values always marshal.
		"metadata": map[string]any{"uid": t.node.UID, "annotations": map[string]any{record.PauseAnnotation: value}},
	})
	return briefly.Do(ctx, func(ctx context.Context) error {
		_, err := cluster.Nodes.Patch(ctx, t.client, t.node, patch)
		return err
	})
}
