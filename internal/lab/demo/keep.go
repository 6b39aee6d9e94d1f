package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
)

// samDir is relative, because a socket's path must be short.
const samDir = ".build/lab"

const instructions = `
The lab is up, with the cluster "demo". In another shell, in this directory:

  . .build/lab.env    # points that shell's AWS tools and kubectl at the lab
  .build/bin/kubectl get nodes
  .build/bin/kubectl get pods -o wide

worker-1 waits at its lifecycle hook and worker-2 is marked for interruption,
but the function has not been told. Send either event, with SAM and Docker:

  %[1]s -e events/terminate-hook.json
  %[1]s -e events/spot.json

or without either, under the same emulator:

  curl -d @events/terminate-hook.json %[2]s
  curl -d @events/spot.json %[2]s

The first invocation can adopt the other node's drain, as in a storm. The second
event is then ignored.

Any file in events/ will do, and plan.json changes nothing. SAM prints the
function's log, which lastcall history does not see. After curl, read it with:

  tail -f .build/lab.log

The lastcall command works here too:

  .build/bin/lastcall status
  .build/bin/lastcall plan worker-3
  .build/bin/lastcall history

Ctrl-C ends the lab. To start it with other values of the template's parameters:

  make lab SETTINGS='LogLevel=debug TaintNode=false'

`

// keep serves the sample events until ctx ends.
func keep(ctx context.Context, l *lab.Lab, t *timeline, binary string) error {
	_, spot, err := matchSamples(l)
	if err != nil {
		return err
	}

	// SAM runs the function with the shell's keys, and lastcall needs an operator's.
	user, err := l.Cloud.AddPrincipal(path.Base(l.Stack.RoleARN), l.Stack.RolePolicy, l.OperatorPolicy())
	if err != nil {
		return err
	}
	env := lab.Path(".build", "lab.env")
	if err := os.WriteFile(env, exports(append(l.Cloud.Env(user), "AWS_DEFAULT_REGION="+l.Cloud.Region(), "KUBECONFIG="+l.Kubeconfig("admin"))), 0o600); err != nil {
		return err
	}
	defer os.Remove(env)
	server := httptest.NewServer(invoker(ctx, l))
	defer server.Close()

	_ = os.RemoveAll(samDir) // A lab that was killed leaves its sockets.
	defer os.RemoveAll(samDir)
	if err := stageForSAM(ctx, l, samDir, binary); err != nil {
		return err
	}
	invoke := fmt.Sprintf("sam local invoke -t %[1]s/template.yaml -n %[1]s/env.json", samDir)
	if runtime.GOARCH == "amd64" {
		invoke += " --parameter-overrides Architecture=x86_64"
	}

	t.follow(ctx, l)
	fmt.Printf(instructions, invoke, server.URL)
	reclaimOnceCordoned(ctx, l, spot)
	<-ctx.Done()
	return nil
}

// matchSamples makes AWS confirm what the two main samples say. Otherwise the
// function would take them for replays, and answer with a plan.
func matchSamples(l *lab.Lab) (held, spot *lab.Node, err error) {
	l.AddGroup(group, cloud.Hook{Name: hook, Heartbeat: 2 * time.Hour, DefaultResult: cloud.Continue})
	held = l.AddNode(lab.NodeSpec{ID: "i-0123456789abcdef0", Name: "worker-1", Group: group})
	spot = l.AddNode(lab.NodeSpec{ID: "i-0123456789abcdef1", Name: "worker-2", Group: group, Spot: true})
	deploy(l, held, spot, l.AddNode(lab.NodeSpec{ID: "i-0123456789abcdef2", Name: "worker-3", Group: group}))
	l.Cloud.Intercept(func(cloud.Event, func()) {}) // The user delivers the events.
	return held, spot, holdAtHook(l, held)
}

// holdAtHook scales a node in, under the sample's token.
func holdAtHook(l *lab.Lab, node *lab.Node) error {
	text, err := os.ReadFile(lab.Path("events", "terminate-hook.json"))
	if err != nil {
		return err
	}
	var sample struct {
		Detail struct{ LifecycleActionToken string }
	}
	if err := json.Unmarshal(text, &sample); err != nil {
		return fmt.Errorf("reading events/terminate-hook.json: %w", err)
	}
	l.Cloud.ScaleIn(node.ID)
	l.Cloud.SetToken(node.ID, hook, sample.Detail.LifecycleActionToken)
	return nil
}

// reclaimOnceCordoned keeps a spot notice fresh, so that its two minutes start
// when the user sends the event.
func reclaimOnceCordoned(ctx context.Context, l *lab.Lab, node *lab.Node) {
	for ticks := time.Tick(time.Second); ctx.Err() == nil; <-ticks {
		if object, err := l.Client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{}); err == nil && object.Spec.Unschedulable {
			l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
			return
		}
		l.Cloud.UpdateInstance(node.ID, func(i *cloud.Instance) { i.SpotStatus, i.SpotUpdated = "marked-for-termination", time.Now() })
	}
}

func exports(environ []string) (script []byte) {
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		script = fmt.Appendf(script, "export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	return script
}

// invoker answers a request with the function's result for its body.
func invoker(ctx context.Context, l *lab.Lab) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		payload, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		in := l.Function.Invoke(ctx, payload)
		if in.Err != nil {
			http.Error(w, in.Err.Error(), http.StatusBadGateway)
			return
		}
		pretty := json.NewEncoder(w)
		pretty.SetIndent("", "  ")
		_ = pretty.Encode(json.RawMessage(in.Result)) // The caller may have gone.
	}
}
