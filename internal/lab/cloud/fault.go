package cloud

import (
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// FaultKind is a way for a call to go wrong.
type FaultKind int

// The kinds of fault. A call that meets one changes nothing.
const (
	Throttle    FaultKind = iota + 1 // the service's own throttling error
	ServerError                      // a 5xx answer
	Hang                             // no answer until the caller gives up
	Deny                             // as if the policy lacked the action
	FailEntry                        // PutEvents answers 200, and the fault is drawn for each entry
)

// Fault makes calls go wrong.
type Fault struct {
	Action string // an IAM action, with wildcards: ec2:DescribeInstances, autoscaling:*
	Kind   FaultKind
	Chance float64 // of striking a call, drawn from Options.Seed; zero means always
	Times  int     // how often it strikes before it ends; zero means no end
}

// Call is one request that reached the server, a retry included.
type Call struct {
	Action string // as IAM names it
	Time   time.Time
	Denied bool
	Error  string // the error's code, Hang, or empty
}

// Inject adds a fault, and returns the function that lifts it.
func (c *Cloud) Inject(f Fault) (lift func()) {
	defer c.lock()()
	c.faults = append(c.faults, &f)
	return func() {
		defer c.lock()()
		c.lift(&f)
	}
}

func (c *Cloud) lift(f *Fault) {
	c.faults = slices.DeleteFunc(c.faults, func(other *Fault) bool { return other == f })
}

// strike returns the first fault among kinds that hits this call, or zero.
func (c *Cloud) strike(action string, kinds ...FaultKind) FaultKind {
	for _, f := range c.faults {
		if !slices.Contains(kinds, f.Kind) || !like(f.Action, action) || f.Chance > 0 && c.chance.Float64() >= f.Chance {
			continue
		}
		if f.Times--; f.Times == 0 {
			c.lift(f)
		}
		return f.Kind
	}
	return 0
}

// DisruptZone makes DescribeInstances fail unless it is given instance IDs, and
// none of that zone. "" ends the disruption.
func (c *Cloud) DisruptZone(zone string) {
	defer c.lock()()
	c.zoneDown = zone
}

// SetDelay makes every call take this much longer.
func (c *Cloud) SetDelay(d time.Duration) {
	defer c.lock()()
	c.delay = d
}

// LimitEC2 turns on EC2's published token buckets, one for each action: 100
// calls refilled at 20 a second, or 50 at 10 for those with no filter or paging.
func (c *Cloud) LimitEC2() {
	defer c.lock()()
	c.buckets = map[string]*rate.Limiter{}
}

func (c *Cloud) takeEC2Token(action string, unfiltered bool) bool {
	if c.buckets == nil {
		return true
	}
	refill, size := rate.Limit(20), 100
	if unfiltered {
		action, refill, size = action+" unfiltered", 10, 50
	}
	if c.buckets[action] == nil {
		c.buckets[action] = rate.NewLimiter(refill, size)
	}
	return c.buckets[action].Allow()
}

// LimitRates turns on LimitEC2 and the other services' buckets, one for each service.
func (c *Cloud) LimitRates() {
	c.LimitEC2()
	defer c.lock()()
	c.buckets["elasticloadbalancing"] = rate.NewLimiter(10, 40)
	c.buckets["tag"] = rate.NewLimiter(15, 15)
	c.buckets["autoscaling"] = rate.NewLimiter(10, 100) // A guess: AWS publishes no figures.
}

// Calls returns the calls so far whose action matches, as in Calls("*") or Calls("ec2:Describe*").
func (c *Cloud) Calls(action string) []Call {
	defer c.lock()()
	return filter(c.calls, func(call Call) bool { return like(action, call.Action) })
}

func filter[T any](all []T, keep func(T) bool) []T {
	var kept []T
	for _, v := range all {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}
