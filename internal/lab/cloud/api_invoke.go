package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
)

// maxAnswer is Lambda's limit for the answer to a synchronous invocation.
const maxAnswer = 6 << 20

// ErrThrottled is what Options.OnRequest returns when the function has no concurrency left.
var ErrThrottled = errors.New("cloud: the function is throttled")

func (r *request) synchronous() bool {
	return r.name == "InvokeFunction" && cmp.Or(r.header.Get("X-Amz-Invocation-Type"), "RequestResponse") == "RequestResponse"
}

// invokeAndWait runs without the lock, since the function calls back.
func (c *Cloud) invokeAndWait(w http.ResponseWriter, r *request) {
	answer, err := c.opts.OnRequest(r.body)
	if err == nil && len(answer) > maxAnswer {
		err = fmt.Errorf("the response has %d bytes, and the limit is %d", len(answer), maxAnswer)
	}
	switch {
	case errors.Is(err, ErrThrottled):
		r.respond(w, nil, &r.service.throttled)
		return
	case err != nil:
		w.Header().Set("X-Amz-Function-Error", "Unhandled")
		answer = mustJSON(object{"errorMessage": err.Error()})
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(answer) // the caller may have left
}
