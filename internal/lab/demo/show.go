package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
)

// The names that the sample events use, and the one-replica Service.
const (
	group   = "demo-workers"
	hook    = "lastcall"
	service = "checkout"

	spotWarning = "EC2 Spot Instance Interruption Warning"
)

// boot is far shorter than a real node's, to keep the demo short.
const boot = 4 * time.Second

// stage is a lab, and the timeline on which it is told.
type stage struct {
	*lab.Lab
	*timeline
}

// show takes three nodes away, each in another way.
func show(ctx context.Context, l *lab.Lab, t *timeline) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s := stage{l, t}
	l.AddGroup(group)
	first := l.AddNode(lab.NodeSpec{Name: "worker-1", Group: group, Spot: true, MaxPods: 1})
	second := l.AddNode(lab.NodeSpec{Name: "worker-2", Group: group, MaxPods: 2})
	third := l.AddNode(lab.NodeSpec{Name: "worker-3", Group: group, MaxPods: 2})
	deploy(l, second, first, third)
	loner := l.AddNode(lab.NodeSpec{Name: "loner", Spot: true, MaxPods: 2})
	l.Run(workload("batch", 2, loner))
	l.AutoLaunch(group, lab.NodeSpec{Boot: boot}, lab.Scaling{HealthCheck: time.Hour}).Autoscale(time.Second)
	pods := len(l.Pods(""))
	fmt.Printf("%d pods fill worker-1, -2 and -3, in an Auto Scaling group, and loner, in none.\n", pods)
	fmt.Printf("An autoscaler answers Pending pods, and a new node boots in %s.\n", boot)
	gap := watchOutage(ctx, l, service)
	t.follow(ctx, l)
	l.Cloud.Intercept(func(e cloud.Event, deliver func()) {
		switch {
		case e.DetailType == spotWarning && bytes.Contains(e.JSON, []byte(loner.ID)):
			t.say(yellow, "AWS", "loses the warning on its way to the function")
			return
		case e.Source == "lastcall.imds-shim":
			t.say(cyan, "shim", "reports the notice that it found in the instance metadata")
		}
		deliver()
	})

	t.heading("1. A spot node is reclaimed in a full cluster. The only pod of " + service + " serves until its successor does.")
	s.reclaim(first, s.warn(first), pods)

	t.heading("2. The group scales in. A budget lets one pod of web go at a time.")
	t.say(yellow, "AWS", "holds %s at the lifecycle hook", second.Name)
	l.Cloud.ScaleIn(second.ID)
	action := second.AwaitHook(hook)
	s.awaitDrain(second)
	t.say(yellow, "AWS", "sees the hook %s, and terminates %s", action.Outcome, second.Name)
	s.awaitWhole(second, pods)

	t.heading("3. A spot node in no group is reclaimed, and only its shim knows.")
	deadline := s.warn(loner)
	stopShim, err := startShim(l, loner, deadline)
	if err != nil {
		return err
	}
	defer stopShim()
	s.reclaim(loner, deadline, pods)

	return s.summarize(action, gap.length())
}

func workload(name string, replicas int, on *lab.Node) kube.Workload {
	return kube.Workload{Name: name, Replicas: replicas, On: on.Name, Start: 2 * time.Second, Stop: time.Second}
}

// deploy puts one Deployment on each of three nodes.
func deploy(l *lab.Lab, forWeb, forService, forAPI *lab.Node) {
	web, single := workload("web", 2, forWeb), workload(service, 1, forService)
	web.MaxUnavailable = "1"
	single.Service = true
	l.Run(web, single, workload("api", 2, forAPI))
}

func (s stage) warn(node *lab.Node) (deadline time.Time) {
	s.say(yellow, "AWS", "gives %s two minutes' warning", node.Name)
	return s.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
}

func (s stage) reclaim(node *lab.Node, deadline time.Time, pods int) {
	s.awaitDrain(node)
	s.say(yellow, "AWS", "takes %s (the demo skips the %.0f s that were left)", node.Name, time.Until(deadline).Seconds())
	s.Cloud.TerminateInstance(node.ID)
	s.awaitWhole(node, pods)
}

func (s stage) awaitDrain(node *lab.Node) {
	s.Await("the drain of "+node.Name, func() bool {
		return slices.ContainsFunc(s.Logged("drain finished"), func(line lambda.Line) bool { return line.Field("instance-id") == node.ID })
	})
}

// awaitWhole waits until a machine is off and as many pods serve as at the start.
func (s stage) awaitWhole(gone *lab.Node, pods int) {
	gone.AwaitState(cloud.Terminated)
	s.Await(fmt.Sprint(pods, " ready pods"), func() bool {
		return gone.Fates()[""] == 0 && s.count(func(p kube.Pod) bool { return !p.Ready.IsZero() && p.Fate == "" }) == pods
	})
}

func (s stage) count(match func(kube.Pod) bool) int {
	return len(slices.DeleteFunc(s.Pods(""), func(p kube.Pod) bool { return !match(p) }))
}

func (s stage) summarize(action cloud.Action, gap time.Duration) (err error) {
	moved, lost := s.count(func(p kube.Pod) bool { return p.Fate == kube.Clean }), s.count(killed)
	s.heading("Summary")
	for _, row := range []struct {
		name, value string
		good        bool
	}{
		{"pods moved", fmt.Sprint(moved), moved > 0},
		{"pods killed", fmt.Sprint(lost), lost == 0},
		{"lifecycle hook", fmt.Sprintf("%s after %.1f s", action.Outcome, action.Ended.Sub(action.Started).Seconds()), action.Outcome == cloud.Completed},
		{service + " without an endpoint", fmt.Sprintf("%.1f s", gap.Seconds()), gap == 0},
		{"time taken", fmt.Sprintf("%.1f s", s.elapsed().Seconds()), true},
	} {
		colour := green
		if !row.good {
			colour, err = red, errors.Join(err, fmt.Errorf("%s: %s", row.name, row.value))
		}
		fmt.Printf("  %-30s %s\n", row.name, s.paint(colour, row.value))
	}
	return err
}
