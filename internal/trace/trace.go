// Package trace records work as X-Ray subsegments of the Lambda invocation. It
// is the only importer of the X-Ray SDK.
//
// Each subsegment leaves as a document of its own when it ends. No document
// grows with the number of calls, and a step may end before its children. With
// no sampled trace header in the context, or no daemon, nothing is said.
package trace

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-xray-sdk-go/v2/header"
	"github.com/aws/aws-xray-sdk-go/v2/instrumentation/awsv2"
	"github.com/aws/aws-xray-sdk-go/v2/strategy/ctxmissing"
	"github.com/aws/aws-xray-sdk-go/v2/strategy/exception"
	"github.com/aws/aws-xray-sdk-go/v2/xray"
	"github.com/aws/aws-xray-sdk-go/v2/xraylog"
)

func init() {
	xray.SetLogger(xraylog.NullLogger)
	// Only a bad daemon address fails, and the SDK has read that already.
	_ = xray.Configure(xray.Config{
		ContextMissingStrategy:      ctxmissing.NewDefaultIgnoreErrorStrategy(),
		ExceptionFormattingStrategy: briefErrors{&exception.DefaultFormattingStrategy{}},
	})
}

type stepKey struct{}

// Step begins a subsegment, and returns the function that ends it.
func Step(ctx context.Context, name string) (context.Context, func(error)) {
	if !sampled(ctx) {
		return ctx, func(error) {}
	}
	_, step := xray.BeginSubsegment(ctx, name)
	// The SDK keeps children inside their parent's document, unless the parent
	// is a facade. So they are given a facade with the step's ID.
	ctx, _ = xray.BeginFacadeSegment(ctx, name, &header.Header{TraceID: step.TraceID, ParentID: step.ID, SamplingDecision: header.Sampled})
	return context.WithValue(ctx, stepKey{}, step), step.Close
}

// Annotate makes the current step searchable, if it has not ended. X-Ray
// indexes only keys made of letters, digits and underscores.
func Annotate(ctx context.Context, key, value string) {
	if step, ok := ctx.Value(stepKey{}).(*xray.Segment); ok {
		_ = step.AddAnnotation(key, clip(value, 250)) // A string is always accepted.
	}
}

// AWS makes a subsegment of each call by the clients later built from cfg.
func AWS(cfg *aws.Config) {
	awsv2.AWSV2Instrumentor(&cfg.APIOptions)
}

// Transport makes a subsegment of each Kubernetes call. It ends when the
// headers arrive, so a watch does not hold it open.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !sampled(req.Context()) {
		return t.next.RoundTrip(req)
	}
	_, call := xray.BeginSubsegment(req.Context(), "Kubernetes")
	call.Namespace = "remote"
	call.GetHTTP().Request = &xray.RequestData{Method: req.Method, URL: clip(req.URL.Scheme+"://"+req.URL.Host+req.URL.Path, 1000)}
	resp, err := t.next.RoundTrip(req)
	if err == nil {
		xray.HttpCaptureResponse(call, resp.StatusCode)
	}
	call.Close(err)
	// The SDK would keep every call of a drain until that ends.
	if step := xray.GetSegment(req.Context()); step != nil {
		step.RemoveSubsegment(call)
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func sampled(ctx context.Context) bool {
	text, _ := ctx.Value(xray.LambdaTraceHeaderKey).(string)
	return strings.Contains(text, string(header.Sampled))
}

// briefErrors leaves out the stack and cuts the message, which can name every
// pod of a node.
type briefErrors struct{ exception.FormattingStrategy }

func (briefErrors) ExceptionFromError(err error) exception.Exception {
	return exception.Exception{ID: xray.NewSegmentID(), Type: fmt.Sprintf("%T", err), Message: clip(err.Error(), 2000)}
}

func clip(text string, runes int) string { return fmt.Sprintf("%.*s", runes, text) }
