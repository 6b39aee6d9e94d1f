package cloud_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"lastcall/internal/lab/cloud"
)

type fixture struct {
	*cloud.Cloud
	t       *testing.T
	cfg     aws.Config
	ec2     *ec2.Client
	scaling *autoscaling.Client
	changes chan cloud.Change
	invoked chan cloud.Invocation
}

func start(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, changes: make(chan cloud.Change, 100), invoked: make(chan cloud.Invocation, 100)}
	f.Cloud = cloud.Start(cloud.Options{
		Transition: 5 * time.Millisecond,
		OnInstance: func(c cloud.Change) { f.changes <- c },
		OnInvoke:   func(in cloud.Invocation) { f.invoked <- in },
	})
	t.Cleanup(f.Close)
	f.cfg = f.as(must(f.AddPrincipal("admin", []byte(cloud.AllowAll))))
	f.ec2, f.scaling = ec2.NewFromConfig(f.cfg), autoscaling.NewFromConfig(f.cfg)
	return f
}

func (f *fixture) as(p cloud.Principal) aws.Config {
	cfg := f.Config(p)
	cfg.RetryMaxAttempts = 1
	return cfg
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// failure returns a call's error as "code: message", or "".
func failure[T any](_ T, err error) string {
	if e, ok := errors.AsType[smithy.APIError](err); ok {
		return e.ErrorCode() + ": " + e.ErrorMessage()
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

// expect compares the values, printed and joined by spaces, with want.
func (f *fixture) expect(want string, values ...any) {
	f.t.Helper()
	if got := strings.TrimSpace(fmt.Sprintln(values...)); got != want {
		f.t.Errorf("got %q, want %q", got, want)
	}
}

func (f *fixture) expectError(prefix, got string) {
	f.t.Helper()
	if !strings.HasPrefix(got, prefix) {
		f.t.Errorf("got the error %q, want %q", got, prefix)
	}
}

func receive[T any](t *testing.T, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(10 * time.Second):
		t.Fatal("nothing arrived")
	}
	return v
}

func (f *fixture) expectStates(states ...string) {
	f.t.Helper()
	for _, state := range states {
		f.expect(state, receive(f.t, f.changes).State)
	}
}

type envelope struct {
	Time   time.Time
	Detail map[string]any
}

func (f *fixture) listen(pattern string) {
	if err := f.AddRule("rule", []byte(pattern)); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) event() (e envelope) {
	f.t.Helper()
	if err := json.Unmarshal(receive(f.t, f.invoked).Payload, &e); err != nil {
		f.t.Fatal(err)
	}
	return e
}

func filter(name string, values ...string) []ec2types.Filter {
	return []ec2types.Filter{{Name: &name, Values: values}}
}

func (f *fixture) complete(id, hook, result string) string {
	return failure(f.scaling.CompleteLifecycleAction(f.t.Context(), &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: new("workers"), LifecycleHookName: &hook, InstanceId: &id, LifecycleActionResult: &result,
	}))
}

func TestScaleInWaitsForEveryHook(t *testing.T) {
	f, ctx := start(t), t.Context()
	f.listen(`{"detail":{"LifecycleHookName":["ours"]}}`)
	f.AddGroup(cloud.Group{Name: "workers", Hooks: []cloud.Hook{{Name: "ours"}, {Name: "theirs"}}})
	id := f.AddInstance(cloud.Instance{Group: "workers", Tags: map[string]string{"team": "a<&>b"}}).ID
	f.ScaleIn(id)

	token := f.event().Detail["LifecycleActionToken"].(string)
	beat := &autoscaling.RecordLifecycleActionHeartbeatInput{AutoScalingGroupName: new("workers"), LifecycleHookName: new("ours"), LifecycleActionToken: &token}
	must(f.scaling.RecordLifecycleActionHeartbeat(ctx, beat))
	f.expect("", f.complete(id, "ours", cloud.Continue))
	f.expectError("ValidationError: No active Lifecycle Action found with instance ID "+id, f.complete(id, "ours", cloud.Continue))
	f.expectError("ValidationError: No active Lifecycle Action found with token "+token, failure(f.scaling.RecordLifecycleActionHeartbeat(ctx, beat)))
	member := must(f.scaling.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{id}})).AutoScalingInstances[0]
	activity := must(f.scaling.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: new("workers")})).Activities[0]
	f.expect("Terminating:Wait Terminating EC2 instance: "+id+" true", *member.LifecycleState, *activity.Description, activity.EndTime == nil)

	f.expect("", f.complete(id, "theirs", cloud.Continue))
	f.expectStates(cloud.ShuttingDown, cloud.Terminated)
	ours := f.Actions(id)[0]
	f.expect("completed CONTINUE 1 0", ours.Outcome, ours.Result, len(ours.Heartbeats), f.Group("workers").Desired)
	i := must(f.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: filter("instance-id", id, "i-unknown")})).Reservations[0].Instances[0]
	f.expect("terminated true a<&>b", i.State.Name, *i.PrivateDnsName == "", *i.Tags[1].Value)
}

func TestHooksEndByThemselves(t *testing.T) {
	for outcome, hook := range map[string]cloud.Hook{
		"lapsed":    {Name: "h", Heartbeat: 20 * time.Millisecond},
		"timed out": {Name: "h", Global: 20 * time.Millisecond},
	} {
		t.Run(outcome, func(t *testing.T) {
			f := start(t)
			f.AddGroup(cloud.Group{Name: "workers", Hooks: []cloud.Hook{hook, {Name: "patient"}}})
			f.AddInstance(cloud.Instance{Group: "workers"})
			f.DeleteGroup("workers")
			f.expectStates(cloud.ShuttingDown)
			actions := f.Actions("")
			f.expect(outcome+" ABANDON cancelled", actions[0].Outcome, actions[0].Result, actions[1].Outcome)
		})
	}
}

func TestAHeartbeatRestartsTheTimeout(t *testing.T) {
	f := start(t)
	f.AddGroup(cloud.Group{Name: "workers", Hooks: []cloud.Hook{{Name: "h", Heartbeat: 2 * time.Second}}})
	id := f.AddInstance(cloud.Instance{Group: "workers"}).ID
	f.ScaleIn(id)
	time.Sleep(100 * time.Millisecond)
	must(f.scaling.RecordLifecycleActionHeartbeat(t.Context(), &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: new("workers"), LifecycleHookName: new("h"), InstanceId: &id,
	}))
	f.expectStates(cloud.ShuttingDown)
	a := f.Actions(id)[0]
	f.expect("lapsed true", a.Outcome, a.Ended.Sub(a.Heartbeats[0]) >= 2*time.Second)
}

func TestAnInstanceGoesToTheWarmPoolAndBack(t *testing.T) {
	f, ctx := start(t), t.Context()
	f.listen(`{"source":["aws.autoscaling"]}`)
	f.AddGroup(cloud.Group{Name: "workers", Hooks: []cloud.Hook{{Name: "in", Transition: cloud.Launching}}})
	must(f.scaling.PutLifecycleHook(ctx, &autoscaling.PutLifecycleHookInput{
		AutoScalingGroupName: new("workers"), LifecycleHookName: new("out"), LifecycleTransition: new(cloud.Terminating), HeartbeatTimeout: aws.Int32(300),
	}))
	hook := must(f.scaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: new("workers")})).LifecycleHooks[1]
	f.expect("300 30000", *hook.HeartbeatTimeout, *hook.GlobalTimeout)

	id := f.Launch(cloud.Instance{Group: "workers"}).ID
	f.expect("EC2", f.event().Detail["Origin"])
	f.expect("", f.complete(id, "in", cloud.Continue))
	f.MoveToWarmPool(id)
	f.expect("WarmPool", f.event().Detail["Destination"])
	must(f.scaling.DeleteLifecycleHook(ctx, &autoscaling.DeleteLifecycleHookInput{AutoScalingGroupName: new("workers"), LifecycleHookName: new("out")}))
	f.expectStates(cloud.Pending, cloud.Running, cloud.Stopping, cloud.Stopped)
	f.expect("Warmed:Stopped", must(f.scaling.DescribeWarmPool(ctx, &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: new("workers")})).Instances[0].LifecycleState)

	f.MoveFromWarmPool(id)
	f.expect("WarmPool", f.event().Detail["Origin"])
	f.expect("", f.complete(id, "in", cloud.Abandon))
	f.expectStates(cloud.Pending, cloud.Running, cloud.ShuttingDown, cloud.Terminated)
}

func TestAnAttachedBalancerDrainsBeforeTheHook(t *testing.T) {
	f := start(t)
	f.listen(`{"source":["aws.autoscaling"]}`)
	f.AddBalancer(cloud.Balancer{Name: "web", Targets: []string{"i-1"}, Delay: 50 * time.Millisecond})
	f.AddGroup(cloud.Group{Name: "workers", Hooks: []cloud.Hook{{Name: "h"}}, Balancers: []string{"web"}})
	f.AddInstance(cloud.Instance{ID: "i-1", Group: "workers"})
	began := time.Now()
	f.ScaleIn("i-1")
	f.event()
	f.expect("true", f.Actions("i-1")[0].Started.Sub(began) >= 50*time.Millisecond)
}

func TestSpotTakesTheMachineAtTheDeadline(t *testing.T) {
	for action, want := range map[string]string{
		cloud.SpotTerminate: "marked-for-termination shutting-down false",
		cloud.SpotStop:      "marked-for-stop stopping false",
		cloud.SpotHibernate: "marked-for-stop stopping true",
	} {
		t.Run(action, func(t *testing.T) {
			f := start(t)
			f.listen(`{"detail-type":["EC2 Spot Instance Interruption Warning"]}`)
			id := f.AddInstance(cloud.Instance{Spot: true}).ID
			deadline := f.InterruptSpot(id, action, time.Second)
			request := must(f.ec2.DescribeSpotInstanceRequests(t.Context(), &ec2.DescribeSpotInstanceRequestsInput{Filters: filter("instance-id", id)})).SpotInstanceRequests[0]
			e, change := f.event(), receive(t, f.changes)
			f.expect(want, *request.Status.Code, change.State, change.Hibernated)
			f.expect(action+" 2m0s false", e.Detail["instance-action"], deadline.Sub(e.Time), time.Now().Before(deadline))
		})
	}
}

func TestADisruptedZoneFailsAllButCallsThatNameOtherZonesInstances(t *testing.T) {
	f := start(t)
	up, down := f.AddInstance(cloud.Instance{}).ID, f.AddInstance(cloud.Instance{Zone: "us-east-1b"}).ID
	describe := func(ids ...string) string {
		return failure(f.ec2.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: ids, Filters: filter("instance-id", up)}))
	}
	f.expect("InvalidInstanceID.NotFound: The instance IDs 'i-1, i-2' do not exist", describe("i-1", up, "i-2"))
	f.DisruptZone("us-east-1b")
	f.expect("true false false", describe(up) == "", describe(up, down) == "", describe() == "")
}

func TestMaintenanceShowsInEventsAndStatus(t *testing.T) {
	f := start(t)
	f.listen(`{"detail":{"service":["EC2"],"eventTypeCategory":["scheduledChange"]}}`)
	ids := []string{f.AddInstance(cloud.Instance{}).ID, f.AddInstance(cloud.Instance{}).ID, f.AddInstance(cloud.Instance{}).ID}
	window := time.Date(2099, 1, 2, 3, 0, 0, 0, time.UTC)
	id := f.ScheduleMaintenance(cloud.Maintenance{Instances: ids[:2], Code: "instance-retirement", NotBefore: window.Add(time.Hour)})
	first := f.event().Detail
	f.MoveMaintenance(id, window, time.Time{})
	moved := f.event().Detail
	f.expect("Fri, 02 Jan 2099 03:00:00 GMT upcoming true", moved["startTime"], moved["statusCode"], moved["eventArn"] == first["eventArn"])
	f.CancelMaintenance(id)
	f.expect("closed", f.event().Detail["statusCode"])
	statuses := must(f.ec2.DescribeInstanceStatus(t.Context(), &ec2.DescribeInstanceStatusInput{Filters: filter("event.code", "instance-*")})).InstanceStatuses
	e := statuses[0].Events[0]
	f.expect("2 true true", len(statuses), strings.HasPrefix(*e.Description, "[Canceled]"), e.NotBefore.Equal(window))
}

func TestALargeAccountIsPagedWithinAWSLimits(t *testing.T) {
	f, ctx := start(t), t.Context()
	var ids []string
	for g := range 500 {
		f.AddGroup(cloud.Group{Name: fmt.Sprint("g", g)})
		for range 10 {
			ids = append(ids, f.AddInstance(cloud.Instance{Group: fmt.Sprint("g", g)}).ID)
		}
	}
	var listed []string
	for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(f.scaling, &autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: aws.Int32(100)}); pages.HasMorePages(); {
		for _, g := range must(pages.NextPage(ctx)).AutoScalingGroups {
			for _, i := range g.Instances {
				listed = append(listed, *i.InstanceId)
			}
		}
	}
	f.expect("true 5", slices.Equal(listed, ids), len(f.Calls("autoscaling:*")))
	f.expect("200", len(must(f.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: filter("instance-id", ids[:200]...)})).Reservations))
	f.expect("g499", *must(f.ec2.DescribeTags(ctx, &ec2.DescribeTagsInput{Filters: filter("resource-id", ids[4999])})).Tags[0].Value)
	f.expectError("FilterLimitExceeded", failure(f.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: filter("instance-id", ids[:201]...)})))
	f.expectError("InvalidParameterValue", failure(f.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: filter("colour", "red")})))
	f.expectError("InvalidInstanceID.NotFound", failure(f.ec2.DescribeInstanceStatus(ctx, &ec2.DescribeInstanceStatusInput{InstanceIds: []string{"i-0"}})))
	f.expectError("ValidationError", failure(f.scaling.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: aws.Int32(101)})))
}
