package lab_test

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
)

// quiet starts a Lab in which no event reaches the function.
func quiet(t *testing.T) *lab.Lab {
	t.Helper()
	t.Parallel()
	l := labtest.New(t, lab.Options{})
	l.Cloud.Intercept(func(cloud.Event, func()) {})
	return l
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheJobControllerSeesHowAPodExited(t *testing.T) {
	l := quiet(t)
	l.AddNode(lab.NodeSpec{})
	jobs, ctx := l.Client.BatchV1().Jobs(l.Namespace), t.Context()
	failOnSIGTERM := func(job *batchv1.Job) {
		job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:      batchv1.PodFailurePolicyActionFailJob,
			OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: []int32{143}},
		}}}
	}
	l.Run(
		kube.Workload{Name: "short", Kind: kube.Job, Run: 100 * time.Millisecond, EditJob: failOnSIGTERM},
		kube.Workload{Name: "long", Kind: kube.Job, Run: time.Hour, EditJob: failOnSIGTERM},
	)
	check(t, l.Client.CoreV1().Pods(l.Namespace).Delete(ctx, l.Pods("long")[0].Name, metav1.DeleteOptions{}))

	for name, want := range map[string]string{"short": batchv1.JobReasonCompletionsReached, "long": batchv1.JobReasonPodFailurePolicy} {
		l.Await(name+" to end with "+want, func() bool {
			job, err := jobs.Get(ctx, name, metav1.GetOptions{})
			check(t, err)
			return len(job.Status.Conditions) == 2 && job.Status.Conditions[1].Reason == want
		})
	}
}

func TestARebootStartsThePodsAgain(t *testing.T) {
	l := quiet(t)
	node := l.AddNode(lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", Service: true})
	boot := node.Object().Status.NodeInfo.BootID

	l.Cloud.RebootInstance(node.ID)

	l.Await("a new boot", func() bool {
		object := node.Object()
		return object.Status.NodeInfo.BootID != boot && len(object.Spec.Taints) == 0
	})
	l.Await("a ready endpoint", func() bool {
		list, err := l.Client.DiscoveryV1().EndpointSlices(l.Namespace).List(t.Context(), metav1.ListOptions{})
		check(t, err)
		return len(list.Items) == 1 && len(list.Items[0].Endpoints) == 1 && *list.Items[0].Endpoints[0].Conditions.Ready
	})
	if runs := l.Pods("web"); len(runs) != 2 || runs[0].Fate != kube.Unwarned || runs[1].Fate != "" {
		t.Errorf("the pod's runs are %+v", runs)
	}
}

func TestAVolumeFollowsItsPod(t *testing.T) {
	l := quiet(t)
	old := l.AddNode(lab.NodeSpec{})
	l.Run(kube.Workload{Name: "db", Kind: kube.StatefulSet, Volume: true, Detach: 200 * time.Millisecond})
	fresh := l.Launch(lab.NodeSpec{Boot: 200 * time.Millisecond})

	l.Cloud.TerminateInstance(old.ID)

	l.Await("the volume to move", func() bool {
		list, err := l.Client.StorageV1().VolumeAttachments().List(t.Context(), metav1.ListOptions{})
		check(t, err)
		attached := map[string]bool{}
		for _, a := range list.Items {
			attached[a.Spec.NodeName] = a.Status.Attached
		}
		return attached[fresh.Name] && !attached[old.Name]
	})
}

func TestRemovingATenantDeletesItsNodes(t *testing.T) {
	l := quiet(t)
	check(t, l.Tenant.AddIdleNodes(t.Context(), 10))
	l.AddNode(lab.NodeSpec{})
	check(t, l.Tenant.Remove(t.Context()))
	if left, err := signIn(t, l, l.Proxy.URL, l.Name).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); err != nil || len(left.Items) > 0 {
		t.Errorf("%d nodes are left: %v", len(left.Items), err)
	}
}
