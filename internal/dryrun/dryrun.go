// Package dryrun stands at the edge where calls leave, and lets only reads out.
package dryrun

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go/middleware"
)

// ErrWrite is the answer to every write.
var ErrWrite = errors.New("a dry run writes nothing")

var reads = regexp.MustCompile(`^(Describe|List|Get)`)

type key struct{}

// Set makes the calls under ctx a dry run, or not, whatever the stack's setting.
func Set(ctx context.Context, dry bool) context.Context { return context.WithValue(ctx, key{}, dry) }

// Guard refuses writes. Always overrules Set, and ByDefault is for a context without it.
type Guard struct{ Always, ByDefault bool }

func (g Guard) refuses(ctx context.Context) bool {
	dry, set := ctx.Value(key{}).(bool)
	return g.Always || dry || !set && g.ByDefault
}

// AWS guards the clients later built from cfg.
func (g Guard) AWS(cfg *aws.Config) {
	cfg.APIOptions = append(cfg.APIOptions, func(stack *middleware.Stack) error {
		if reads.MatchString(stack.ID()) {
			return nil
		}
		refuse := func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
			if g.refuses(ctx) {
				return middleware.InitializeOutput{}, middleware.Metadata{}, ErrWrite
			}
			return next.HandleInitialize(ctx, in)
		}
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("DryRun", refuse), middleware.Before)
	})
}

// Transport is a guarded way to a Kubernetes API server.
type Transport struct {
	Guard Guard
	Next  http.RoundTripper
}

func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	// An access review is a question, although it is posted.
	if !t.Guard.refuses(r.Context()) || r.Method == http.MethodGet || r.URL.Query().Get("dryRun") == "All" || strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews") {
		return t.Next.RoundTrip(r)
	}
	return nil, ErrWrite
}
