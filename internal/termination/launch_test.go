package termination_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"lastcall/internal/hook"
	"lastcall/internal/launch"
	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/termination"
	"lastcall/internal/verify"
)

// The handler verifies a request again only if it is given ErrOutdated.
func TestLaunchOfAReadyNodeIsVerifiedAgainWhenTheTagsComeLate(t *testing.T) {
	for name, command := range map[string]notice.Command{"an event": "", "the sweep": notice.SweepCommand} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, nil, func(t *testing.T, f *fixture) {
				ctx, cancel := context.WithTimeout(t.Context(), lambdaTimeout)
				defer cancel()
				nodes := nodeFinder{f.api.Client("demo")}
				n := notice.Notice{Kind: notice.Launch, Instance: instanceID, Source: notice.AWS, Group: "workers", Hook: "lastcall", Time: f.start}
				request := verify.Request{Instance: f.aws.instance, Notices: []notice.Notice{n}, Command: command, Settings: f.settings, Provisional: true}
				hooks := hook.New(aws.Config{Region: "us-east-1", HTTPClient: f.aws}, f.settings.HookNames).Keeper(func(error) {})
				defer hooks.Stop()
				recorder := report.New(f.settings.Report, "lastcall", "us-east-1", io.Discard, nil).Recorder(ctx, report.Subject{Notice: n, Instance: request.Instance})
				launcher := launch.Launcher{Nodes: nodes, Restore: termination.Reconciler{Nodes: nodes, Fleet: f.aws}.Run}

				result, err := launcher.Run(ctx, request, hooks, recorder)

				if recorder.End(ctx, result); !errors.Is(err, termination.ErrOutdated) {
					t.Errorf("got %s, because %s, and the error %v", result.Outcome, result.Reason, err)
				}
			})
		})
	}
}
