package termination

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/drain"
	"lastcall/internal/replace"
	"lastcall/internal/report"
)

// outagePatience is how long a finished drain stays to see a workload come back.
const outagePatience = time.Minute

// followOutages times the workloads whose pods have stopped with nothing to cover for them.
func (r *run) followOutages(ctx context.Context) {
	e := r.eviction
	if e == nil {
		return
	}
	e.observer.exposed.Range(func(workload, pod any) bool {
		r.calls.await(ctx, "outage of "+workload.(string), func(ctx context.Context) replace.Outage {
			return e.replacer.Outage(ctx, pod.(*corev1.Pod), e.drained)
		})
		return true
	})
}

// addOutages ends that, after some patience.
func (r *run) addOutages(ctx context.Context, tally *drain.Tally, patience time.Duration) {
	r.followOutages(ctx)
	close(r.eviction.drained)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for i, w := range tally.Workloads {
		name := "outage of " + w.Name
		if call := r.calls.started[name]; call != nil {
			select {
			case <-call.finished:
			case <-ctx.Done():
				r.calls.cancel(name)
			}
			o, _ := r.calls.result[replace.Outage](name)
			tally.Workloads[i].Down, tally.Workloads[i].StillDown = w.Down+report.Seconds(o.Down), o.Ongoing
		}
	}
}
