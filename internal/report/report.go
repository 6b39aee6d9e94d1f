// Package report tells people what happened: in the result, the logs, metrics,
// Kubernetes Events and the webhook. Nothing in it can delay or fail a drain.
package report

import (
	"context"
	"io"
	"log/slog"

	"github.com/aws/aws-lambda-go/lambdacontext"

	"lastcall/internal/config"
	"lastcall/internal/logging"
	"lastcall/internal/notice"
	"lastcall/internal/nth"
	"lastcall/internal/version"
	"lastcall/internal/webhook"
)

// The log fields that more than one line has. Those that NTH has keep its spelling.
const (
	KeyInstance = "instance-id"
	KeyNode     = "node-name"
	KeyCluster  = "cluster"
	KeyGroup    = "group"
	KeyPod      = "pod"
	KeyReason   = "reason"
	KeyError    = "error"
)

// Reporter lives as long as the sandbox.
type Reporter struct {
	settings         config.Report
	function, region string
	out              io.Writer
	logger           *slog.Logger
	webhook          *webhook.Sender
}

// New writes logs and metrics to out. The sender may be nil.
func New(s config.Report, function, region string, out io.Writer, sender *webhook.Sender) *Reporter {
	return &Reporter{settings: s, function: function, region: region, out: out, logger: NewLogger(out, s.LogLevel.Level), webhook: sender}
}

// NewLogger writes JSON lines with NTH's names for the level and the message.
func NewLogger(out io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewJSONHandler(out, logging.Options(level))).With("version", version.Version)
}

// Log returns the logger of the invocation that ctx belongs to.
func (r *Reporter) Log(ctx context.Context) *slog.Logger {
	if invocation, ok := lambdacontext.FromContext(ctx); ok {
		return r.logger.With("request-id", invocation.AwsRequestID)
	}
	return r.logger
}

func (r *Reporter) noticeFields(n notice.Notice) []any {
	switch {
	case n.Kind == "":
		return nil
	case r.settings.LogFormatVersion == 1:
		return []any{"notice", string(n.Kind), "event-id", nth.EventID(n), "kind", nth.OldKind(n), "event_type", nth.OldKind(n)}
	}
	return []any{"notice", string(n.Kind), "event-id", nth.EventID(n), "kind", nth.Kind(n), "monitor", nth.Monitor(n)}
}

// Unusable reports an event that asks for nothing.
func (r *Reporter) Unusable(ctx context.Context, why error) Result {
	r.Log(ctx).Warn("event ignored", KeyReason, why.Error())
	r.countError(notice.Notice{})
	return Result{Outcome: Ignored, Reason: why.Error()}
}

// Foreign reports an event of another region or account. It is no error: AWS Health sends such copies.
func (r *Reporter) Foreign(ctx context.Context, why error) Result {
	r.Log(ctx).Info("event ignored", KeyReason, why.Error())
	return Result{Outcome: Ignored, Reason: why.Error()}
}

// Unreachable reports a cluster that cannot be entered.
func (r *Reporter) Unreachable(log *slog.Logger, err error) {
	log.Error("cluster unreachable", KeyError, err)
	r.Count(ClusterUnreachable, 1)
}
