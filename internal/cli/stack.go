package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"

	"lastcall/internal/operate/wire"
)

// callLimit outlasts the function's own limits, and a cold start.
const callLimit = 90 * time.Second

// stack is the deployment that one profile reaches in one region.
type stack struct {
	Profile string `json:"profile,omitempty"`
	Region  string `json:"region"`
	Name    string `json:"stack"`

	config aws.Config
	lambda *lambda.Client
	// broken is why it cannot be asked.
	broken error
}

func (s stack) String() string {
	return cmp.Or(strings.Trim(s.Profile+"/"+s.Region, "/"), "default profile")
}

// stacks makes no call. A profile's regions share its credentials.
func (a *app) stacks(ctx context.Context) (all []stack) {
	for _, profile := range distinct(a.profiles) {
		regions := distinct(a.regions)
		// A profile that assumes a role needs a region for STS.
		cfg, err := config.LoadDefaultConfig(ctx, config.WithSharedConfigProfile(profile), config.WithRegion(regions[0]))
		for _, region := range regions {
			s := stack{Profile: profile, Region: cmp.Or(region, cfg.Region), Name: a.stack, config: cfg.Copy(), broken: err}
			if s.config.Region = s.Region; err == nil && s.Region == "" {
				s.broken = errors.New("no region is set: give --region, or set AWS_REGION")
			}
			s.lambda = lambda.NewFromConfig(s.config)
			all = append(all, s)
		}
	}
	return all
}

// distinct gives "", for the default, if there are no names.
func distinct(names []string) []string {
	if len(names) == 0 {
		return []string{""}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// reply is one stack's answer. Its JSON has all that the stack said, also what T leaves out.
type reply[T any] struct {
	stack
	Raw   json.RawMessage `json:"answer,omitempty"`
	Error string          `json:"error,omitempty"`

	answer T
	err    error
}

// ask invokes the function, and waits for its answer.
func ask[T any](ctx context.Context, s stack, request wire.Request) reply[T] {
	r := reply[T]{stack: s}
	if r.Raw, r.err = s.invoke(ctx, request); r.err == nil {
		r.err = json.Unmarshal(r.Raw, &r.answer)
	}
	if r.err != nil {
		r.Raw, r.Error, r.err = nil, r.err.Error(), fmt.Errorf("%s: %w", s, r.err)
	}
	return r
}

// askAll asks every stack at once, and joins their errors.
func askAll[T any](ctx context.Context, stacks []stack, request wire.Request) (replies []reply[T], err error) {
	replies = inParallel(stacks, func(s stack) reply[T] { return ask[T](ctx, s, request) })
	for _, r := range replies {
		err = errors.Join(err, r.err)
	}
	return replies, err
}

func inParallel[T any](stacks []stack, f func(stack) T) []T {
	results := make([]T, len(stacks))
	var all sync.WaitGroup
	for i, s := range stacks {
		all.Go(func() { results[i] = f(s) })
	}
	all.Wait()
	return results
}

func (s stack) invoke(ctx context.Context, request wire.Request) ([]byte, error) {
	if s.broken != nil {
		return nil, s.broken
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	payload, _ := json.Marshal(request) // Plain values always marshal.
	out, err := s.lambda.Invoke(ctx, &lambda.InvokeInput{FunctionName: &s.Name, Payload: payload})
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return nil, fmt.Errorf("there is no function %s: name the stack with --stack, and its place with --profile and --region", s.Name)
	}
	if err != nil {
		return nil, err
	}
	var said struct{ Outcome, Reason, ErrorMessage string }
	switch err := json.Unmarshal(out.Payload, &said); {
	case out.FunctionError != nil:
		return nil, fmt.Errorf("the function failed: %s", cmp.Or(said.ErrorMessage, *out.FunctionError))
	case err != nil:
		return nil, fmt.Errorf("%s does not answer as Lastcall does: %w", s.Name, err)
	case strings.Contains(said.Reason, "is not one of the commands"):
		return nil, fmt.Errorf("the function is older than this command, and has no %s: upgrade the stack", request.Command)
	case said.Outcome == "ignored":
		return nil, no{errors.New(said.Reason)}
	}
	return out.Payload, nil
}

// unread turns the clusters that a stack could not read into an error.
func unread(s stack, problems []wire.Problem) (err error) {
	for _, p := range problems {
		err = errors.Join(err, fmt.Errorf("%s: %s", strings.TrimSuffix(s.String()+"/"+p.Cluster, "/"), p.Error))
	}
	return err
}
