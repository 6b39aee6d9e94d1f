// Package lambda runs a function's real binary the way AWS Lambda does: in a
// pool of sandboxes behind the runtime API, with a deadline, a concurrency
// limit and a queue that retries asynchronous invocations.
//
// Unlike Lambda it neither freezes an idle sandbox nor limits memory and CPU.
// All methods are safe for concurrent use.
package lambda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
)

// maxHops is where loop detection ends a chain of invocations.
const maxHops = 16

// The reasons why an invocation fails, for errors.Is.
var (
	ErrThrottled = errors.New("the concurrency limit is reached")
	ErrTimeout   = errors.New("the invocation timed out")
	ErrExited    = errors.New("the runtime exited")
	ErrInit      = errors.New("the function failed to start")
	ErrFunction  = errors.New("the function returned an error")
	ErrLoop      = errors.New("a recursive invocation was dropped")
)

// Config describes the function.
type Config struct {
	Binary    string
	Name, ARN string
	Env       []string // all that it gets besides Lambda's own variables
	Timeout   time.Duration
	MemoryMB  int

	Concurrency int             // default 1,000
	RetryDelays []time.Duration // one for each retry of an asynchronous invocation
	MaxEventAge time.Duration   // default six hours
	AllowLoops  bool

	// Emulator is the path of aws-lambda-rie, which then runs each sandbox. It
	// counts the timeout in whole seconds and reports its own ARN.
	Emulator string

	// OnLog hears each line as it is written, from many goroutines.
	OnLog func(Line)
}

// Invocation is one run of the handler.
type Invocation struct {
	ID             string // retries of an event share it
	Payload        []byte
	Result         []byte
	Err            error
	Cold           bool
	Started, Ended time.Time // Ended is zero while it runs
	RSS            int64     // its sandbox's peak so far in bytes; zero under the emulator or without /proc

	trace    string
	revision int
}

// Service is Lambda, for one function.
type Service struct {
	config Config
	xray   net.PacketConn
	alive  context.Context
	close  context.CancelFunc
	work   sync.WaitGroup

	mu          sync.Mutex
	warm        []*sandbox
	running     map[*Invocation]context.CancelCauseFunc
	revision    int // of the code; see Update
	queued      int
	peak        int
	invocations []*Invocation
	failed      []Invocation
	lines       []Line
	segments    [][]byte
}

// Start readies the service. The first sandbox starts with the first invocation.
func Start(config Config) (*Service, error) {
	// Looking at the binary also makes go test run again when it has changed.
	if _, err := os.Stat(config.Binary); err != nil {
		return nil, fmt.Errorf("%w (`make build` makes the function)", err)
	}
	config.Concurrency = cmp.Or(config.Concurrency, 1000)
	config.MaxEventAge = cmp.Or(config.MaxEventAge, 6*time.Hour)
	xray, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Service{config: config, xray: xray, running: map[*Invocation]context.CancelCauseFunc{}}
	s.alive, s.close = context.WithCancel(context.Background())
	s.work.Go(s.collectSegments)
	return s, nil
}

// Close drops the queue and ends every sandbox.
func (s *Service) Close() {
	s.mu.Lock()
	s.close()
	s.mu.Unlock()
	s.Kill()
	s.xray.Close()
	s.work.Wait()
	s.Recycle()
}

// Invoke runs the handler once, and waits for it. Giving up kills the sandbox.
func (s *Service) Invoke(ctx context.Context, payload []byte) Invocation {
	return s.run(ctx, Invocation{ID: string(uuid.NewUUID()), Payload: payload, trace: traceHeader(1)})
}

// Send queues an asynchronous invocation. Trace is the caller's X-Amzn-Trace-Id,
// if any, through which loops are detected.
func (s *Service) Send(payload []byte, trace string) {
	hop := hops(trace) + 1
	event := Invocation{ID: string(uuid.NewUUID()), Payload: payload, trace: traceHeader(hop)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alive.Err() != nil {
		return
	}
	if hop > maxHops && !s.config.AllowLoops {
		event.Err = ErrLoop
		s.failed = append(s.failed, event)
		return
	}
	s.queued++
	s.work.Go(func() {
		last := s.deliver(event)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.queued--
		if last.Err != nil && s.alive.Err() == nil {
			s.failed = append(s.failed, last)
		}
	})
}

// deliver tries an event until it succeeds or has no tries left.
func (s *Service) deliver(event Invocation) Invocation {
	expires := time.Now().Add(s.config.MaxEventAge)
	retries, backoff := s.config.RetryDelays, time.Second
	for {
		last := s.run(s.alive, event)
		var wait time.Duration
		switch {
		case errors.Is(last.Err, ErrThrottled):
			wait, backoff = backoff, min(2*backoff, 5*time.Minute)
		case last.Err != nil && len(retries) > 0:
			wait, retries = retries[0], retries[1:]
		default:
			return last
		}
		if time.Until(expires) < wait {
			return last
		}
		select {
		case <-time.After(wait):
		case <-s.alive.Done():
			return last
		}
	}
}

func (s *Service) run(ctx context.Context, in Invocation) Invocation {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	box, err := s.admit(&in, cancel)
	if err != nil {
		in.Err = err
		return in
	}
	defer s.work.Done()

	var result []byte
	var rss int64
	if box == nil {
		box, err = s.newSandbox()
	}
	if err == nil {
		result, rss, err = box.invoke(ctx, in, s.config.Timeout)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	in.Result, in.RSS, in.Err, in.Ended = result, rss, err, time.Now()
	delete(s.running, &in)
	if survives(err) && in.revision == s.revision {
		s.warm = append(s.warm, box)
	} else if survives(err) {
		s.work.Go(box.close)
	}
	return in
}

// admit takes a share of the concurrency, and a warm sandbox if there is one.
func (s *Service) admit(in *Invocation, cancel context.CancelCauseFunc) (box *sandbox, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.alive.Err(); err != nil {
		return nil, err
	}
	if len(s.running) >= s.config.Concurrency {
		return nil, ErrThrottled
	}
	if n := len(s.warm); n > 0 {
		box, s.warm = s.warm[n-1], s.warm[:n-1]
	}
	in.Started, in.Cold, in.revision = time.Now(), box == nil, s.revision
	s.work.Add(1)
	s.running[in] = cancel
	s.peak = max(s.peak, len(s.running))
	s.invocations = append(s.invocations, in)
	return box, nil
}

// Kill ends the running invocations as a crash would, and says how many they were.
func (s *Service) Kill() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cancel := range s.running {
		cancel(fmt.Errorf("%w: killed on request", ErrExited))
	}
	return len(s.running)
}

// Recycle ends the idle sandboxes, so that the next invocation is cold.
func (s *Service) Recycle() {
	s.mu.Lock()
	warm := s.warm
	s.warm = nil
	s.mu.Unlock()
	for _, box := range warm {
		box.close()
	}
}

// Usage is how busy the function is.
type Usage struct {
	Running int
	Queued  int // asynchronous events that are running or wait for a retry
	Peak    int // the most that ever ran at once
}

// Usage is how busy the function is now.
func (s *Service) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Usage{Running: len(s.running), Queued: s.queued, Peak: s.peak}
}

// Idle reports whether nothing runs or is queued.
func (s *Service) Idle() bool {
	u := s.Usage()
	return u.Running+u.Queued == 0
}

// Invocations returns every one that has started, oldest first.
func (s *Service) Invocations() []Invocation {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Invocation, len(s.invocations))
	for i, in := range s.invocations {
		all[i] = *in
	}
	return all
}

// Failed is the failure queue: the last try of each event that was given up.
func (s *Service) Failed() []Invocation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.failed)
}

var lineage = regexp.MustCompile(`Lineage=[0-9a-f]{8}:(\d+)`)

// hops is how many invocations of the function a trace has been through.
func hops(trace string) (n int) {
	if match := lineage.FindStringSubmatch(trace); match != nil {
		n, _ = strconv.Atoi(match[1])
	}
	return n
}

func traceHeader(hop int) string {
	return fmt.Sprintf("Root=1-%08x-%08x%016x;Parent=%016x;Sampled=1;Lineage=1ab0ca11:%d",
		time.Now().Unix(), rand.Uint32(), rand.Uint64(), rand.Uint64(), hop)
}
