package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// Fault makes requests through a Proxy go wrong. Verb, Resource and Name choose
// them, as in Request; an empty one matches all.
type Fault struct {
	Verb, Resource, Name string
	Times                int // how often it strikes before it ends; zero means no end

	Delay      time.Duration // before the rest, or before the request is passed on
	Refuse     bool          // break off with no answer
	Hang       bool          // no answer until the caller gives up or the fault is lifted
	Code       int           // answer with this status
	RetryAfter int           // seconds, with Code
}

type activeFault struct {
	Fault
	struck int
	lifted chan struct{}
}

// Proxy is a tenant's own way to the API server, so that an outage touches no
// other tenant. Listings and watches of nodes and Services show only the tenant's.
type Proxy struct {
	URL string // its certificate is the control plane's

	tenant   *Tenant
	accepts  Authenticator
	server   *httptest.Server
	upstream *url.URL
	client   *http.Transport

	mu       sync.Mutex
	faults   []*activeFault
	requests []*Request
	watches  map[*Request]context.CancelFunc
}

// StartProxy serves a Proxy. It checks the token of every request, so that one
// that has expired or is for another cluster fails at once.
func (t *Tenant) StartProxy(accepts Authenticator) (*Proxy, error) {
	cp := t.Plane
	cert, err := tls.LoadX509KeyPair(cp.path("cert.pem"), cp.path("key.pem"))
	if err != nil {
		return nil, err
	}
	trust, err := rest.TLSConfigFor(&rest.Config{CAData: cp.CA})
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		tenant: t, accepts: accepts, watches: map[*Request]context.CancelFunc{},
		upstream: &url.URL{Scheme: "https", Host: strings.TrimPrefix(cp.URL, "https://")},
		client:   &http.Transport{TLSClientConfig: trust, ForceAttemptHTTP2: true, DisableCompression: true},
	}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.EnableHTTP2 = true
	p.server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}}
	p.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	p.server.StartTLS()
	p.URL = p.server.URL
	return p, nil
}

// Inject adds a fault, and returns the function that lifts it. Open watches are
// not touched: for a full outage, also call CutWatches.
func (p *Proxy) Inject(f Fault) (lift func()) {
	active := &activeFault{Fault: f, lifted: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, active)
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.faults = slices.DeleteFunc(p.faults, func(other *activeFault) bool { return other == active })
		close(active.lifted)
	})
}

// CutWatches breaks the open watches off.
func (p *Proxy) CutWatches() { p.cut(func(*Request) {}) }

// ExpireWatches breaks the open watches off, and answers each one's resumption
// with 410 Gone.
func (p *Proxy) ExpireWatches() {
	p.cut(func(r *Request) {
		p.faults = append(p.faults, &activeFault{Verb: r.Verb, Resource: r.Resource, Code: http.StatusGone, Times: 1})
	})
}

func (p *Proxy) cut(each func(*Request)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r, cancel := range p.watches {
		each(r)
		cancel()
	}
}

// Requests returns every request so far, in order of arrival.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]Request, len(p.requests))
	for i, r := range p.requests {
		all[i] = *r
	}
	return all
}

// Close stops the proxy.
func (p *Proxy) Close() {
	p.server.CloseClientConnections()
	p.server.Close()
	p.client.CloseIdleConnections()
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	request := describe(r)
	faults := p.admit(request)
	if _, ok := p.accepts(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); !ok {
		faults = append(faults, &activeFault{Code: http.StatusUnauthorized})
	}
	for _, f := range faults {
		select {
		case <-time.After(f.Delay):
		case <-r.Context().Done():
		}
		if f.Hang {
			select {
			case <-f.lifted:
			case <-r.Context().Done():
			}
		}
		if f.Hang || f.Refuse {
			panic(http.ErrAbortHandler)
		}
		if f.Code != 0 {
			p.answered(request, f.Code)
			writeStatus(w, f.Fault)
			return
		}
	}
	p.forward(w, r, request)
}

// admit logs the request, and returns the faults that strike it.
func (p *Proxy) admit(r *Request) (faults []*activeFault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, r)
	for _, f := range p.faults {
		matches := cmp.Or(f.Verb, r.Verb) == r.Verb && cmp.Or(f.Resource, r.Resource) == r.Resource && cmp.Or(f.Name, r.Name) == r.Name
		if !matches || f.Times > 0 && f.struck == f.Times {
			continue
		}
		f.struck++
		faults = append(faults, f)
		if f.Hang || f.Refuse || f.Code != 0 {
			break
		}
	}
	return faults
}

func (p *Proxy) answered(r *Request, code int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r.Code = code
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, request *Request) {
	if request.Verb == "watch" {
		ctx, cancel := context.WithCancel(r.Context())
		r = r.WithContext(ctx)
		p.mu.Lock()
		p.watches[request] = cancel
		p.mu.Unlock()
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.watches, request)
			cancel()
		}()
	}
	if r.URL.Path == "/api/v1/services" {
		r.URL.Path = "/api/v1/namespaces/" + p.tenant.Namespace + "/services"
	}
	if r.URL.Path == "/api/v1/nodes" {
		query := r.URL.Query()
		query.Set("labelSelector", strings.Join(append(query["labelSelector"], p.tenant.selector()), ","))
		r.URL.RawQuery = query.Encode()
	}
	(&httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { r.SetURL(p.upstream) },
		Transport:      p.client,
		ErrorLog:       p.server.Config.ErrorLog,
		ErrorHandler:   func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(r *http.Response) error { p.answered(request, r.StatusCode); return nil },
	}).ServeHTTP(w, r)
}

func writeStatus(w http.ResponseWriter, f Fault) {
	status := metav1.Status{
		APIVersion: "v1", Kind: "Status",
		Status: metav1.StatusFailure, Code: int32(f.Code), Message: http.StatusText(f.Code),
	}
	if f.Code == http.StatusGone {
		status.Reason = metav1.StatusReasonExpired
	}
	if f.RetryAfter > 0 {
		status.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(f.RetryAfter)}
		w.Header().Set("Retry-After", strconv.Itoa(f.RetryAfter))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(f.Code)
	_ = json.NewEncoder(w).Encode(status)
}

// describe reads /api/VERSION or /apis/GROUP/VERSION, and after that
// [/namespaces/NAMESPACE]/RESOURCE[/NAME[/SUBRESOURCE]].
func describe(r *http.Request) *Request {
	request := &Request{Time: time.Now(), DryRun: isDryRun(r.RequestURI)}
	parts, prefix := strings.Split(strings.Trim(r.URL.Path, "/"), "/"), 2
	if parts[0] == "apis" {
		prefix = 3
	}
	parts = parts[min(prefix, len(parts)):]
	if len(parts) > 2 && parts[0] == "namespaces" {
		request.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "", "")
	request.Resource, request.Name = path.Join(parts[0], parts[2]), parts[1]
	switch {
	case r.URL.Query().Get("watch") == "true":
		request.Verb = "watch"
	case r.Method == http.MethodGet && request.Name == "" && request.Resource != "":
		request.Verb = "list"
	default:
		request.Verb = cmp.Or(map[string]string{http.MethodPost: "create", http.MethodPut: "update"}[r.Method], strings.ToLower(r.Method))
	}
	return request
}
