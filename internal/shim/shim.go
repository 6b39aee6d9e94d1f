// Package shim runs on a node. It reads the instance's notices from IMDS and
// reports each one once, as an EventBridge event, to the Lastcall function.
//
// Only bad settings stop it. Any other failure shows in its log and health,
// and is tried again. It keeps no state, so a restart repeats the notices that
// stand, and the function takes a repeat as the same notice.
package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/smithy-go"

	"lastcall/internal/retry"
	"lastcall/internal/shim/wire"
)

const (
	putTimeout = 3 * time.Second
	// identityTask is the name under which failures to find the ARN are kept.
	identityTask = "IDENTITY"
)

type shim struct {
	settings Settings
	log      *slog.Logger
	status   *status
	imds     *imds.Client
	bus      *eventbridge.Client
	self     arn.ARN
	running  sync.WaitGroup
}

// Run watches and reports until ctx ends.
func Run(ctx context.Context, s Settings, logs io.Writer) error {
	direct := &http.Transport{MaxIdleConnsPerHost: 4} // IMDS is never behind a proxy.
	defer direct.CloseIdleConnections()
	metadata := newIMDS(s, direct)
	cfg, err := config.LoadDefaultConfig(ctx, config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = metadata }))
	if err != nil {
		return fmt.Errorf("loading the AWS configuration: %w", err)
	}
	log := newLogger(s, logs)
	(&shim{settings: s, log: log, status: newStatus(log), imds: metadata}).run(ctx, cfg)
	return nil
}

func (s *shim) run(ctx context.Context, cfg aws.Config) {
	defer s.running.Wait()
	s.serve(ctx)
	if err := s.retry(ctx, identityTask, time.Second, func() (err error) {
		s.self, err = instanceARN(ctx, s.imds)
		return err
	}); err != nil {
		return
	}
	s.bus = eventbridge.NewFromConfig(cfg, func(o *eventbridge.Options) {
		o.Region = s.self.Region
		o.Retryer = aws.NopRetryer{} // deliver retries, and for failed entries too.
	})
	s.log.Info("watching", "instance", s.self.String(), "dry-run", s.settings.DryRun)
	// Each has its own goroutine, so a path that hangs delays no other.
	for _, m := range s.settings.monitors() {
		s.running.Go(func() { s.watch(ctx, m) })
	}
	<-ctx.Done()
}

// watch starts a delivery for each new notice, and cancels it if IMDS
// withdraws the notice. While IMDS fails, deliveries carry on.
func (s *shim) watch(ctx context.Context, m monitor) {
	deliveries := map[report]context.CancelFunc{}
	for ticks := time.Tick(m.interval); ctx.Err() == nil; {
		reports, err := s.poll(ctx, m)
		s.status.record(ctx, m.name, err)
		for id, cancel := range deliveries {
			if err == nil && !slices.ContainsFunc(reports, func(r report) bool { return identity(r) == id }) {
				cancel()
				delete(deliveries, id)
			}
		}
		for _, r := range reports {
			if deliveries[identity(r)] == nil {
				ctx, cancel := context.WithCancel(ctx)
				deliveries[identity(r)] = cancel
				s.running.Go(func() { s.deliver(ctx, r, 10*m.interval) })
			}
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

func (s *shim) poll(ctx context.Context, m monitor) ([]report, error) {
	body, err := read(ctx, s.imds, m.path)
	if err != nil {
		return nil, err
	}
	reports, err := m.decode(body)
	if err != nil {
		return nil, fmt.Errorf("decoding %s: %w", m.path, err)
	}
	return reports, nil
}

func (s *shim) deliver(ctx context.Context, r report, maxPause time.Duration) {
	r.Version = wire.Version
	detail, err := json.Marshal(r)
	if err != nil {
		s.log.Error("notice dropped", "kind", r.Kind, "error", err)
		return
	}
	log := s.log.With("kind", r.Kind, "report", string(detail))
	if s.settings.DryRun {
		log.Info("notice not reported in a dry run")
		return
	}
	task := "PUT_EVENTS/" + r.Kind
	defer s.status.clear(task)
	if err := s.retry(ctx, task, maxPause, func() error {
		err := s.put(ctx, string(detail))
		s.status.countReport(err)
		return err
	}); err == nil {
		log.Info("notice reported")
	}
}

func (s *shim) put(ctx context.Context, detail string) error {
	ctx, cancel := context.WithTimeout(ctx, putTimeout)
	defer cancel()
	// The detail type is the one field that IAM can pin to the caller.
	out, err := s.bus.PutEvents(ctx, &eventbridge.PutEventsInput{Entries: []types.PutEventsRequestEntry{
		{Source: new(wire.Source), DetailType: new(s.self.String()), Detail: &detail},
	}})
	if _, refused := errors.AsType[smithy.APIError](err); refused {
		// The credentials may have been rotated or revoked.
		if cache, ok := s.bus.Options().Credentials.(*aws.CredentialsCache); ok {
			cache.Invalidate()
		}
	}
	switch {
	case err != nil:
		return err
	case len(out.Entries) != 1:
		return errors.New("PutEvents did not answer for the entry")
	case out.FailedEntryCount > 0 || out.Entries[0].ErrorCode != nil:
		return fmt.Errorf("PutEvents refused the entry: %s: %s", aws.ToString(out.Entries[0].ErrorCode), aws.ToString(out.Entries[0].ErrorMessage))
	}
	return nil
}

// retry calls op until it succeeds or ctx ends, and records each result under task.
func (s *shim) retry(ctx context.Context, task string, maxPause time.Duration, op func() error) error {
	return retry.Policy{Min: 50 * time.Millisecond, Max: maxPause / 2}.Do(ctx, func(ctx context.Context) error {
		err := op()
		s.status.record(ctx, task, err)
		return err
	})
}
