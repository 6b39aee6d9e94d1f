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

// AWS makes the clients built from cfg read-only.
func AWS(cfg *aws.Config) {
	cfg.APIOptions = append(cfg.APIOptions, func(stack *middleware.Stack) error {
		if reads.MatchString(stack.ID()) {
			return nil
		}
		refuse := func(context.Context, middleware.InitializeInput, middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
			return middleware.InitializeOutput{}, middleware.Metadata{}, ErrWrite
		}
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("DryRun", refuse), middleware.Before)
	})
}

// Transport is a read-only way to a Kubernetes API server.
type Transport struct{ Next http.RoundTripper }

func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	// An access review is a question, although it is posted.
	if r.Method == http.MethodGet || r.URL.Query().Get("dryRun") == "All" || strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews") {
		return t.Next.RoundTrip(r)
	}
	return nil, ErrWrite
}
