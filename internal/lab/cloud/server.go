package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// operation is one API call. It runs with the lock, and its answer must share
// nothing with the state, because it is encoded without.
type operation struct {
	run func(*Cloud, *request) (object, error)

	// scope gives IAM the resource and its condition keys. Without one, the resource is "*".
	scope func(*Cloud, *request) (string, keys)
}

// apiError is an error as the caller's SDK sees it.
type apiError struct {
	status        int
	code, message string
}

func (e *apiError) Error() string { return e.code + ": " + e.message }

func badRequest(code, format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

func notFound(format string, args ...any) *apiError {
	return &apiError{http.StatusNotFound, "ResourceNotFoundException", fmt.Sprintf(format, args...)}
}

var errHang = &apiError{http.StatusGatewayTimeout, "Hang", "the call was never answered"}

// serve knows a caller by its access key. It checks no request's signature.
func (c *Cloud) serve(w http.ResponseWriter, raw *http.Request) {
	r, err := parseRequest(raw)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	delay := c.delay
	c.mu.Unlock()
	if delay > 0 && !c.pause(raw, time.After(delay)) {
		panic(http.ErrAbortHandler)
	}
	answer, failure := c.call(r)
	if failure == errHang {
		c.pause(raw, nil)
		panic(http.ErrAbortHandler)
	}
	if failure == nil && r.synchronous() {
		c.invokeAndWait(w, r)
		return
	}
	r.respond(w, answer, failure)
}

// pause reports whether the wait ended with the caller still there.
func (c *Cloud) pause(raw *http.Request, over <-chan time.Time) bool {
	select {
	case <-over:
		return true
	case <-raw.Context().Done():
	case <-c.done:
	}
	return false
}

func (c *Cloud) call(r *request) (object, *apiError) {
	defer c.lock()()
	entry := Call{Action: r.action(), Time: time.Now()}
	r.caller = c.principals[r.accessKey]
	answer, err := c.dispatch(r)
	failure, failed := errors.AsType[*apiError](err)
	if failed {
		entry.Error, entry.Denied = failure.code, failure.code == r.service.denied.code
	}
	c.calls = append(c.calls, entry)
	return answer, failure
}

// unserved parameters are refused, since to ignore one would give a wrong answer.
var unserved = []string{
	"Filters.member.1.Name", "Targets.member.1.Id", "Instances.member.1.InstanceId",
	"SpotInstanceRequestId.1", "CapacityReservationId.1", "IncludeAllInstances",
}

func (c *Cloud) dispatch(r *request) (object, error) {
	s, action := r.service, r.action()
	op, known := s.operations[r.name]
	if !known {
		return nil, badRequest("InvalidAction", "The stand-in does not serve %s.", action)
	}
	if at := slices.IndexFunc(unserved, r.params.Has); at >= 0 {
		return nil, badRequest(s.invalid, "The stand-in does not serve %s with %s.", action, unserved[at])
	}
	if r.caller == nil {
		return nil, &s.stranger
	}
	fault := c.strike(action, Throttle, ServerError, Hang, Deny)
	switch {
	case fault == Hang:
		return nil, errHang
	case fault == ServerError:
		return nil, &s.broken
	case fault == Throttle, s.name == "ec2" && !c.takeEC2Token(action, r.unfiltered()), c.buckets[s.name] != nil && !c.buckets[s.name].Allow():
		return nil, &s.throttled
	}
	resource, k := "*", keys{}
	if op.scope != nil {
		resource, k = op.scope(c, r)
	}
	maps.Copy(k, r.caller.keys)
	if fault == Deny || !allows(r.caller.statements, action, resource, k) {
		denied := s.denied
		denied.message += fmt.Sprintf("User: %s is not authorized to perform: %s on resource: %s because no identity-based policy allows the %[2]s action",
			r.caller.Session, action, resource)
		return nil, &denied
	}
	return op.run(c, r)
}

// paging holds an operation's names and limits for pages.
type paging struct {
	size, token, next     string // the parameters, and the answer's field (by default as token)
	usual, fewest, utmost int    // usual is zero where a call with no size gets everything
}

// page answers with the requested page of all, each element rendered, under field.
func page[T, R any](r *request, p paging, field string, all []T, render func(T) R) (object, error) {
	size := cmp.Or(p.usual, len(all))
	if text := r.get(p.size); text != "" {
		if size, _ = strconv.Atoi(text); size < p.fewest || size > p.utmost {
			return nil, badRequest(r.service.invalid, "Value '%s' for parameter %s is invalid: it must be between %d and %d", text, p.size, p.fewest, p.utmost)
		}
	}
	from, err := strconv.Atoi(cmp.Or(r.get(p.token), "0"))
	if err != nil || from < 0 {
		return nil, badRequest(r.service.invalid, "The token '%s' is invalid.", r.get(p.token))
	}
	from = min(from, len(all))
	to := min(from+size, len(all))
	answer := object{field: each(all[from:to], render)}
	if to < len(all) {
		answer[cmp.Or(p.next, p.token)] = strconv.Itoa(to)
	}
	return answer, nil
}

func each[T, R any](all []T, render func(T) R) []any {
	list := make([]any, len(all))
	for n, v := range all {
		list[n] = render(v)
	}
	return list
}

// among is true of a wanted name, and of any name when none is wanted.
func among(wanted []string, name string) bool {
	return len(wanted) == 0 || slices.Contains(wanted, name)
}
