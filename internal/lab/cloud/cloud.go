// Package cloud is an in-memory stand-in for one AWS account and region. One
// loopback server speaks the services' wire protocols to the unmodified SDK,
// and the methods of [Cloud] do what AWS would do: they change the state and
// emit the real events.
//
// It knows nothing of Kubernetes or of Lambda's sandboxes, which attach through
// the callbacks in [Options]. All methods are safe for concurrent use, also
// from a callback, and return copies. Naming an instance, group or other
// resource that was never added is a mistake in the test, and panics.
package cloud

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Every Cloud is the same account and region.
const region, account = "us-east-1", "123456789012"

// Options configure a Cloud. The zero value works.
type Options struct {
	Function string // the one Lambda function's name, default lastcall
	Seed     uint64 // for faults that happen by chance

	// Transition is how long an instance stays pending, stopping or
	// shutting-down. The default is 100 ms.
	Transition time.Duration

	// OnInstance hears of each change of state, one at a time and in order,
	// before the event about it is delivered. It must not block for long.
	OnInstance func(Change)

	// OnInvoke receives each asynchronous invocation on a goroutine of its own.
	OnInvoke func(Invocation)

	// OnRequest answers each synchronous invocation. Its error is the function's, or ErrThrottled.
	OnRequest func(payload []byte) ([]byte, error)
}

// Invocation is a payload on its way to the function.
type Invocation struct {
	Payload []byte
	Trace   string // the X-Amzn-Trace-Id of the caller, if it sent one
}

// Cloud is a running stand-in.
type Cloud struct {
	opts    Options
	server  *httptest.Server
	done    <-chan struct{}
	stop    context.CancelFunc
	wake    chan struct{}
	courier sync.WaitGroup

	mu     sync.Mutex
	outbox []func()
	timers map[*time.Timer]bool

	instances   table[*Instance]
	groups      table[*group]
	actions     []*action
	maintenance table[*Maintenance]
	blocks      table[*CapacityBlock]
	clusters    table[*Cluster]
	balancers   table[*balancer]
	parameters  map[string]string
	concurrency Concurrency
	logs        []logEvent

	rules     []rule
	intercept Interceptor
	events    []Event

	principals   map[string]*identity // by access key
	tokensExpire time.Time

	faults   []*Fault
	zoneDown string
	chance   *mathrand.Rand
	delay    time.Duration
	buckets  map[string]*rate.Limiter // nil until LimitEC2
	calls    []Call
}

// Start serves an empty account on a free loopback port.
func Start(opts Options) *Cloud {
	opts.Function = cmp.Or(opts.Function, "lastcall")
	opts.Transition = cmp.Or(opts.Transition, 100*time.Millisecond)
	ctx, stop := context.WithCancel(context.Background())
	c := &Cloud{
		opts:        opts,
		done:        ctx.Done(),
		stop:        stop,
		wake:        make(chan struct{}, 1),
		timers:      map[*time.Timer]bool{},
		parameters:  map[string]string{},
		principals:  map[string]*identity{},
		concurrency: Concurrency{Account: 1000},
		chance:      mathrand.New(mathrand.NewPCG(opts.Seed, 0)),
	}
	c.server = httptest.NewServer(http.HandlerFunc(c.serve))
	c.courier.Go(c.runCallbacks)
	return c
}

// Close stops the server and the timers. It does not wait for OnInvoke, and
// must not be called from OnInstance or an interceptor.
func (c *Cloud) Close() {
	c.stop()
	c.server.Close()
	c.courier.Wait()
	defer c.lock()()
	for t := range c.timers {
		t.Stop()
	}
	clear(c.timers)
}

// URL is the value for AWS_ENDPOINT_URL.
func (c *Cloud) URL() string { return c.server.URL }

// Region is the region's name.
func (c *Cloud) Region() string { return region }

// Account is the account's ID.
func (c *Cloud) Account() string { return account }

// ARN names a resource of this account and region, as in ARN("ec2", "instance/i-0abc").
func (c *Cloud) ARN(service, resource string) string {
	return fmt.Sprintf("arn:aws:%s:%s:%s:%s", service, region, account, resource)
}

// lock is used as "defer c.lock()()". Exported methods, requests and timers
// take it, and everything below them runs with it held.
func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

// after runs f, with the lock, once d has passed.
func (c *Cloud) after(d time.Duration, f func()) {
	var t *time.Timer
	t = time.AfterFunc(d, func() {
		defer c.lock()()
		if c.timers[t] {
			delete(c.timers, t)
			f()
		}
	})
	c.timers[t] = true
}

// post queues a callback, to run in order and without the lock.
func (c *Cloud) post(f func()) {
	c.outbox = append(c.outbox, f)
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Cloud) runCallbacks() {
	for {
		select {
		case <-c.done:
			return
		case <-c.wake:
		}
		c.mu.Lock()
		batch := c.outbox
		c.outbox = nil
		c.mu.Unlock()
		for _, f := range batch {
			f()
		}
	}
}

func (c *Cloud) invoke(in Invocation) {
	select {
	case <-c.done:
	default:
		if c.opts.OnInvoke != nil {
			go c.opts.OnInvoke(in)
		}
	}
}

// table keeps resources by name and in the order added, which paging needs.
type table[T any] struct {
	all    []T
	byName map[string]T
}

func (t *table[T]) add(name string, v T) {
	if _, taken := t.byName[name]; taken {
		panic(fmt.Sprintf("cloud: %q was added twice", name))
	}
	if t.byName == nil {
		t.byName = map[string]T{}
	}
	t.byName[name] = v
	t.all = append(t.all, v)
}

func (t *table[T]) must(name string) T {
	v, ok := t.byName[name]
	if !ok {
		panic(fmt.Sprintf("cloud: %q was never added", name))
	}
	return v
}

func randomHex(digits int) string {
	b := make([]byte, digits/2+1)
	rand.Read(b)
	return hex.EncodeToString(b)[:digits]
}

func uuid() string {
	h := randomHex(32)
	return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
}
