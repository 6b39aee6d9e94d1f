package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/child"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

// newcomer is how long a drainer may take to notice a pod that has just arrived.
const newcomer = 5 * time.Second

// drainByHand runs kubectl drain on a twin, until it exits or ctx ends.
func drainByHand(ctx context.Context, twin *actor) {
	kubectl, err := child.Start(exec.Command(lab.Program("kubectl"), "drain", twin.Name, "--force", "--ignore-daemonsets",
		"--kubeconfig", twin.kubeconfig, "--cache-dir", filepath.Join(filepath.Dir(twin.kubeconfig), "cache")))
	if err != nil {
		twin.byHand.Store(&exit{err: err})
		return
	}
	context.AfterFunc(ctx, func() { kubectl.Stop(syscall.SIGKILL) })
	go func() {
		if kubectl.Status() == "exit status 0" {
			twin.byHand.Store(&exit{finished: time.Now()})
		}
	}()
}

// exit says when kubectl finished, or why it could not be run.
type exit struct {
	finished time.Time
	err      error
}

// kubectlFinished reports whether the twin was drained while the actor's machine
// would still have been there.
func (a *actor) kubectlFinished() bool {
	if a.twin == nil {
		return false
	}
	e := a.twin.byHand.Load()
	return e != nil && e.err == nil && !slices.ContainsFunc(a.allWindows(), func(w window) bool { return e.finished.After(w.deadline) })
}

// asGoodAsKubectl holds the node against its twin. That one's machine never
// ends, so what still runs there is what kubectl would have lost.
func asGoodAsKubectl(_ context.Context, a *actor) (found []string) {
	if a.twin != nil {
		if e := a.twin.byHand.Load(); e != nil && e.err != nil {
			return []string{e.err.Error()}
		}
	}
	if !a.kubectlFinished() {
		return nil
	}
	finished := "it finished at " + a.clock(a.twin.byHand.Load().finished)
	for _, action := range a.hooks() {
		if action.Outcome != cloud.Completed {
			found = append(found, fmt.Sprintf("%s, but the hook is %s", finished, action.Outcome))
		}
	}
	if ours, theirs := lost(a.Pods(), a.released().Add(-newcomer)), a.twin.lostByHand(); len(ours) > len(theirs) {
		found = append(found, fmt.Sprintf("%s and lost %v, but Lastcall lost %v", finished, theirs, ours))
	}
	return found
}

// released is when the function last had a say: at the hook's end or the first
// deadline, and at the latest now.
func (a *actor) released() time.Time {
	times := []time.Time{time.Now()}
	for _, w := range a.allWindows() {
		times = append(times, w.deadline)
	}
	for _, action := range a.hooks() {
		if !waits(action) {
			times = append(times, action.Ended)
		}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// lostByHand also names a Job's pod that kubectl left running, and that finished only because a twin's machine never ends.
func (a *actor) lostByHand() (names []string) {
	for _, pod := range a.Pods() {
		if pod.Fate != kube.Clean || pod.Told.IsZero() && pod.Exited.After(a.byHand.Load().finished) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// lost names the pods that had started by then, and have not stopped cleanly.
func lost(pods []kube.Pod, by time.Time) (names []string) {
	for _, pod := range pods {
		if pod.Fate != kube.Clean && pod.Started.Before(by) {
			names = append(names, pod.Name)
		}
	}
	return names
}
