//go:build real

package conformance

import (
	"testing"
	"time"

	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

func TestRequestsThroughAServiceDuringADrain(t *testing.T) {
	t.Parallel()
	for replaceFirst, loses := range map[string]bool{"true": false, "false": true} {
		t.Run("replace-first="+replaceFirst, func(t *testing.T) {
			l, node := drainable(t)
			l.AllowReplacing()
			l.Run(kube.Workload{
				Name: "web", On: node.Name, Service: true, Start: 8 * time.Second, PreStop: 5 * time.Second,
				Annotations: map[string]string{"lastcall/replace-first": replaceFirst},
			})
			load := l.StartLoad("web", 50, 0)

			l.Cloud.ScaleIn(node.ID)

			node.AwaitState(cloud.Terminated)
			l.Await("the new pod", func() bool { return len(l.Pods("web")) == 2 && !l.Pods("web")[1].Ready.IsZero() })
			after := load.Sent()
			l.Await("more requests", func() bool { return load.Sent() > after+50 })
			sent, lost := load.Stop()
			t.Logf("lost %d of %d requests", lost, sent)
			want(t, "requests were lost", lost > 0, loses)
			want(t, "the old pod's fate", l.Pods("web")[0].Fate, kube.Clean)
		})
	}
}
