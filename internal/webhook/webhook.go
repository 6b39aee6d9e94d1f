// Package webhook posts messages about drains to a URL. The URL is a secret:
// no error shows any part of it or of the proxy's, and no post is traced.
package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"lastcall/internal/config"
	"lastcall/internal/retry"
)

const tryTimeout = 5 * time.Second

// Sender is safe for concurrent use.
type Sender struct {
	url, template setting
	header        http.Header
	client        http.Client
}

// New checks the settings, without the network. It returns nil if no URL is set.
func New(s config.Webhook, cfg aws.Config) (*Sender, error) {
	if s.WebhookURL == "" && s.WebhookURLFrom == "" {
		return nil, nil
	}
	// A connection would not survive the freeze between invocations.
	transport := &http.Transport{DisableKeepAlives: true}
	// A redirect would take the headers to another host.
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	sender := &Sender{header: http.Header{}, client: http.Client{Transport: transport, CheckRedirect: noRedirect}}
	for name, value := range s.WebhookHeaders {
		sender.header.Set(name, value)
	}
	var badURL, badTemplate, badProxy error
	sender.url, badURL = newSetting("WebhookURL", s.WebhookURL, s.WebhookURLFrom, cfg, func(text string) error {
		_, err := parseURL(text, "https", "http")
		return err
	})
	sender.template, badTemplate = newSetting("WebhookTemplate", s.WebhookTemplate, s.WebhookTemplateFrom, cfg, func(text string) error {
		_, err := render(text, Message{})
		return err
	})
	if s.WebhookProxy != "" {
		proxy, err := parseURL(s.WebhookProxy, "http", "https", "socks5")
		if err != nil {
			badProxy = config.Invalid("WebhookProxy", err)
		}
		transport.Proxy = http.ProxyURL(proxy)
		transport.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
			return checkStatus("the proxy", resp)
		}
	}
	if err := errors.Join(badURL, badTemplate, badProxy); err != nil {
		return nil, err
	}
	return sender, nil
}

func parseURL(text string, schemes ...string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || !slices.Contains(schemes, u.Scheme) {
		return nil, fmt.Errorf("not a URL that starts with %s://", strings.Join(schemes, ":// or "))
	}
	return u, nil
}

// Send posts the message. It tries until the post is taken, is refused for
// good, or ctx ends.
func (s *Sender) Send(ctx context.Context, m Message) error {
	backoff := retry.Policy{Min: 250 * time.Millisecond, Max: 30 * time.Second}
	if err := backoff.Do(ctx, func(ctx context.Context) error { return s.post(ctx, m) }); err != nil {
		return fmt.Errorf("posting to the webhook: %w", err)
	}
	return nil
}

func (s *Sender) post(ctx context.Context, m Message) error {
	address, err := s.url(ctx)
	if err != nil {
		return err
	}
	text, err := s.template(ctx)
	if err != nil {
		return err
	}
	body, err := render(text, m)
	if err != nil {
		return retry.Permanent(err)
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return retry.Permanent(redact(err))
	}
	req.Header = s.header.Clone()
	resp, err := s.client.Do(req)
	if err != nil {
		return redact(err)
	}
	defer resp.Body.Close()
	return checkStatus("the server", resp)
}

// statusError gives the status code alone, since a body can repeat the URL.
type statusError struct{ error }

func (r statusError) Unwrap() error { return r.error }

func checkStatus(who string, resp *http.Response) error {
	code := resp.StatusCode
	if code/100 == 2 {
		return nil
	}
	err := fmt.Errorf("%s answered %d %s", who, code, http.StatusText(code))
	if code < 500 && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests {
		return statusError{retry.Permanent(err)}
	}
	if seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")); seconds > 0 {
		err = retry.After(err, time.Duration(seconds)*time.Second)
	}
	return statusError{err}
}

// redact replaces a network error, which names hosts and addresses, with its cause alone.
func redact(err error) error {
	if r, ok := errors.AsType[statusError](err); ok {
		return r
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return retry.Permanent(errors.New("the certificate is not trusted"))
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("the host name does not resolve")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return errors.New("no answer in time")
	}
	return errors.New("the connection ended without a valid answer")
}
