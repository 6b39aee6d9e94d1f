package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sts"
	"sigs.k8s.io/aws-iam-authenticator/pkg/token"
)

const (
	// tokenAge is well inside the 15 minutes for which a token is good.
	tokenAge = 10 * time.Minute
	// doubtPeriod spaces the look-ups that failed calls cause.
	doubtPeriod = 2 * time.Second
	// connectTimeout makes an endpoint that drops packets fail in seconds.
	connectTimeout = 3 * time.Second
)

// transport signs requests in to one cluster.
type transport struct {
	next http.RoundTripper
	sign func() (token.Token, error)

	mu      sync.Mutex
	token   string
	signed  time.Time
	failed  bool
	checked time.Time
}

func newTransport(name, caData string, signer *sts.Client) (*transport, error) {
	roots := x509.NewCertPool()
	pem, err := base64.StdEncoding.DecodeString(caData)
	if err != nil || !roots.AppendCertsFromPEM(pem) {
		return nil, errors.New("EKS gave no usable certificate authority")
	}
	generator, err := token.NewGenerator(false, false)
	if err != nil {
		return nil, err
	}
	return &transport{
		sign: func() (token.Token, error) { return generator.GetWithSTS(name, signer) },
		next: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSHandshakeTimeout: 2 * connectTimeout,
			TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			ForceAttemptHTTP2:   true,
			// A connection can die unheard while the sandbox is frozen, and a watch on it
			// would look like a quiet cluster.
			HTTP2:              &http.HTTP2Config{SendPingTimeout: 3 * time.Second, PingTimeout: 4 * time.Second},
			IdleConnTimeout:    5 * time.Minute,
			DisableCompression: true,
		},
	}, nil
}

// RoundTrip answers a 401 with a new token and one more try.
func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, used, err := t.send(r, "")
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		response.Body.Close()
		again := r.Clone(r.Context())
		if r.GetBody != nil {
			again.Body, _ = r.GetBody() // The body is bytes in memory.
		}
		response, _, err = t.send(again, used)
	}
	if err != nil && r.Context().Err() == nil {
		t.mu.Lock()
		t.failed = true
		t.mu.Unlock()
	}
	return response, err
}

func (t *transport) send(r *http.Request, refused string) (*http.Response, string, error) {
	bearer, err := t.bearer(refused)
	if err != nil {
		return nil, "", fmt.Errorf("signing a token: %w", err)
	}
	ctx := r.Context()
	if r.URL.Query().Has("watch") {
		// A watch has no time limit, but its start has.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(callTimeout, cancel).Stop()
	}
	r = r.Clone(ctx)
	r.Header.Set("Authorization", "Bearer "+bearer)
	response, err := t.next.RoundTrip(r)
	return response, bearer, err
}

func (t *transport) bearer(refused string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Round(0) compares wall clocks: the monotonic one may stand still in a frozen sandbox.
	if now := time.Now().Round(0); t.token == refused || now.Sub(t.signed) > tokenAge {
		fresh, err := t.sign()
		if err != nil {
			return "", err
		}
		t.token, t.signed = fresh.Token, now
	}
	return t.token, nil
}

// doubted reports, at most once a doubtPeriod, that a call has failed.
func (t *transport) doubted() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.failed || time.Since(t.checked) < doubtPeriod {
		return false
	}
	t.failed, t.checked = false, time.Now()
	return true
}
