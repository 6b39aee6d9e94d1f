package kube

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Load is a steady stream of requests through a Service, each on a connection of
// its own. One that gets no answer within five seconds is lost.
type Load struct {
	stop       context.CancelFunc
	requests   sync.WaitGroup
	sent, lost atomic.Int64
}

// StartLoad waits until the Service answers, and then sends it so many requests
// a second: total in all or, if that is zero, until Stop. It needs real machines.
func (t *Tenant) StartLoad(ctx context.Context, service string, perSecond, total int) (*Load, error) {
	if !t.Plane.Real() {
		return nil, errors.New("a load needs real nodes")
	}
	s, err := t.Plane.Client.CoreV1().Services(t.Namespace).Get(ctx, service, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	answers := func() bool {
		response, err := client.Get("http://" + s.Spec.ClusterIP)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	if err := poll(ctx, "service "+service, func(context.Context) (bool, error) { return answers(), t.Plane.crashed() }); err != nil {
		return nil, err
	}
	l := &Load{}
	ctx, l.stop = context.WithCancel(ctx)
	l.requests.Go(func() {
		// Unlike a ticker, this makes up for a late start, so a busy machine sends no fewer.
		for i, start := 0, time.Now(); (total == 0 || i < total) && ctx.Err() == nil; i++ {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
			l.sent.Add(1)
			l.requests.Go(func() {
				if !answers() {
					l.lost.Add(1)
				}
			})
		}
	})
	return l, nil
}

// Sent counts the requests so far.
func (l *Load) Sent() int { return int(l.sent.Load()) }

// Wait waits until all the requests have been sent, and answered or lost.
func (l *Load) Wait() (sent, lost int) {
	l.requests.Wait()
	l.stop()
	return l.Sent(), int(l.lost.Load())
}

// Stop sends no more, and waits for the requests that are out.
func (l *Load) Stop() (sent, lost int) {
	l.stop()
	return l.Wait()
}
