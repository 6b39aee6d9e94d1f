// Package handler is the function: it parses an event, routes it to a use case, encodes
// the answer and hands unfinished work over. No goroutine outlives its invocation.
package handler

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-lambda-go/lambdacontext"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"
	"golang.org/x/sync/errgroup"

	"lastcall/internal/check"
	"lastcall/internal/config"
	"lastcall/internal/dryrun"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/launch"
	"lastcall/internal/notice"
	"lastcall/internal/operate"
	"lastcall/internal/plan"
	"lastcall/internal/provision"
	"lastcall/internal/report"
	"lastcall/internal/sweep"
	"lastcall/internal/termination"
	"lastcall/internal/trace"
	"lastcall/internal/verify"
)

// emulatorAccount is the account that the runtime interface emulator makes up.
const emulatorAccount = "012345678912"

const maxAtOnce = 200

// Handler lives as long as the sandbox.
type Handler struct {
	settings         config.Settings
	region, function string
	local            bool
	// invocation is the present one: a sandbox runs one at a time.
	invocation string

	hooks  *hook.Client
	lambda *lambda.Client
	report *report.Reporter

	fleet       *fleet.Fleet
	verifier    verify.Verifier
	reconciler  termination.Reconciler
	launcher    launch.Launcher
	planner     plan.Planner
	sweeper     sweep.Sweeper
	provisioner *provision.Provisioner
	checker     check.Checker
	operator    operate.Operator
}

// Invoke implements lambda.Handler. It takes bytes, so that a payload that is
// not JSON is ignored here and not retried by Lambda.
func (h *Handler) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-200*time.Millisecond)) // To send the answer.
		defer cancel()
	}
	h.invocation = fmt.Sprintf("%x-%s", time.Now().UnixMilli(), rand.Text()[:4])
	h.fleet.Forget()
	answer, err := h.route(ctx, payload)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ") // People read it.
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(answer)
	return text.Bytes(), err
}

func (h *Handler) route(ctx context.Context, payload []byte) (any, error) {
	event, err := notice.Parse(payload, time.Now())
	switch foreign := h.checkOrigin(ctx, event); {
	case foreign != nil:
		return h.report.Foreign(ctx, foreign), nil
	case err != nil:
		return h.report.Unusable(ctx, err), nil
	case event.Command == notice.SweepCommand:
		return h.sweeper.Run(ctx), nil
	case event.Command == notice.Watch:
		return h.sweeper.Watch(dryrun.Set(ctx, false), h.invocation), nil
	case event.Command == notice.Check:
		return h.checker.Run(ctx, event.Scheduled), nil
	case event.Command == notice.RemoveHooks:
		return h.provisioner.Remove(ctx)
	case event.Command.Operates():
		return h.operator.Run(ctx, event)
	case event.Command != "":
		return h.serve(ctx, verify.Request{Instance: fleet.Instance{ID: event.Instance}, Notices: event.Notices, Command: event.Command}, nil)
	case len(event.Notices) == 1:
		return h.serveEvent(ctx, event.Notices[0])
	}
	requests, failed := h.verifier.Describe(ctx, event.Notices)
	results, err := h.serveAll(ctx, requests)
	return results, errors.Join(failed, err)
}

// serveEvent adopts the rest of a storm beside the event's own drain.
func (h *Handler) serveEvent(ctx context.Context, n notice.Notice) (report.Result, error) {
	r := verify.Request{Instance: fleet.Instance{ID: n.Instance}, Notices: []notice.Notice{n}}
	if !r.Leads() {
		return h.serve(ctx, r, nil)
	}
	var others []report.Result
	var adopting sync.WaitGroup
	done := make(chan struct{})
	result, err := h.serve(ctx, r, func(instance fleet.Instance) {
		candidate := h.sweeper.Join(ctx, instance, n)
		adopting.Go(func() { others = h.sweeper.Adopt(ctx, instance, n.Kind, candidate, done) })
	})
	close(done)
	adopting.Wait()
	result.Others = others
	return result, err
}

func (h *Handler) checkOrigin(ctx context.Context, event notice.Event) error {
	if event.Region != "" && event.Region != h.region {
		return fmt.Errorf("the event is for the region %.32q, and this stack serves %s", event.Region, h.region)
	}
	invocation, _ := lambdacontext.FromContext(ctx)
	if invocation == nil || h.local || event.Account == "" {
		return nil
	}
	if self, _ := arn.Parse(invocation.InvokedFunctionArn); self.AccountID != "" && self.AccountID != emulatorAccount && self.AccountID != event.Account {
		return fmt.Errorf("the event is for the account %.32q, and this stack serves %s", event.Account, self.AccountID)
	}
	return nil
}

// serveAll starts at once what has a hook or is urgent. The rest go maxAtOnce at a time,
// which bounds the memory of an event that names thousands. Those that have not been
// reached in time are left to the next sweep.
func (h *Handler) serveAll(ctx context.Context, requests []verify.Request) ([]report.Result, error) {
	results, errs := make([]report.Result, len(requests)), make([]error, len(requests))
	var urgent sync.WaitGroup
	var rest errgroup.Group
	rest.SetLimit(maxAtOnce)
	for i, r := range requests {
		if !r.CanWait() {
			urgent.Go(func() { results[i], errs[i] = h.serve(ctx, r, nil) })
		}
	}
	began := time.Now()
	halfway := began.Add(termination.HandOverTime(ctx).Sub(began) / 2)
	for i, r := range requests {
		if r.CanWait() && time.Now().Before(halfway) && (r.Command == "" || time.Since(began) < 45*time.Second) {
			rest.Go(func() error { results[i], errs[i] = h.serve(ctx, r, nil); return nil })
		}
	}
	urgent.Wait()
	_ = rest.Wait() // Each error is in errs.
	return slices.DeleteFunc(results, func(r report.Result) bool { return r.Outcome == "" }), errors.Join(errs...)
}

// serve sees to one instance, and calls draining, if given, once it is about to. An error asks Lambda for a retry.
func (h *Handler) serve(ctx context.Context, r verify.Request, draining func(fleet.Instance)) (result report.Result, err error) {
	ctx, end := trace.Step(ctx, "instance")
	defer func() { end(err) }()
	recorder := h.report.Recorder(ctx, report.Subject{Notice: r.First(), Instance: r.Instance, Storm: r.Storm})
	hooks := h.hooks.Keeper(func(err error) { recorder.Log().Error("heartbeat failed", report.KeyError, err) })

	result, dry, err := h.carryOut(ctx, r, hooks, recorder, draining)
	if errors.Is(err, termination.ErrOutdated) {
		result, dry, err = h.carryOut(ctx, r, hooks, recorder, nil)
	}
	ctx = dryrun.Set(ctx, dry)
	if err == nil && (result.Outcome == report.Parked || result.Resume != nil) {
		err = h.handOver(ctx, &result, hooks)
	}
	hooks.Stop()
	if err != nil {
		result.Outcome, result.Reason = report.Failed, err.Error()
		err = fmt.Errorf("%s: %w", r.Instance.ID, err)
	}
	return recorder.End(ctx, result), err
}

// carryOut verifies the request, and gives it to its use case.
func (h *Handler) carryOut(ctx context.Context, r verify.Request, hooks *hook.Keeper, recorder *report.Recorder, draining func(fleet.Instance)) (result report.Result, dry bool, err error) {
	r.Settings, r.Invocation, r.Notices = h.settings, h.invocation, slices.Clone(r.Notices)
	route, reason, err := h.verifier.Verify(ctx, &r, hooks)
	dry = route == verify.Ignore || route == verify.Plan
	ctx = dryrun.Set(ctx, dry)
	recorder.With(func(s *report.Subject) { s.Instance = r.Instance })
	recorder.Overrides(r.Overrides, route == verify.Plan)
	switch {
	case err != nil:
	case route == verify.Ignore:
		result = report.Result{Outcome: report.Ignored, Reason: reason}
	case route == verify.Plan:
		result, err = h.planner.Run(ctx, r, reason, recorder)
	case route == verify.Launch:
		result, err = h.launcher.Run(ctx, r, hooks, recorder)
	default:
		if draining != nil {
			draining(r.Instance)
		}
		result, err = h.reconciler.Run(ctx, r, hooks, recorder)
	}
	return result, dry, err
}

// handOver gives a hook its full timeout, and starts the next invocation unless the sweep is to carry on.
func (h *Handler) handOver(ctx context.Context, result *report.Result, hooks *hook.Keeper) (err error) {
	var resuming sync.WaitGroup
	switch {
	case result.Resume != nil:
		result.Reason += "; a new invocation carries on"
		resuming.Go(func() { err = h.resume(ctx, *result.Resume) })
	case result.Watched:
		result.Reason += "; the watcher carries on"
	default:
		result.Reason += "; the sweep will look again"
	}
	beat, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if hooks.Extend(beat) {
		result.Hook = report.HookKeptAlive
	}
	resuming.Wait()
	return err
}

func (h *Handler) resume(ctx context.Context, event notice.Event) error {
	payload, _ := json.Marshal(event) // Plain values always marshal.
	_, err := h.lambda.Invoke(ctx, &lambda.InvokeInput{FunctionName: &h.function, InvocationType: types.InvocationTypeEvent, Payload: payload})
	if err != nil {
		return fmt.Errorf("handing over to a new invocation: %w", err)
	}
	return nil
}
