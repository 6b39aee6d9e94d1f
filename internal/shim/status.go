package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"lastcall/internal/logging"
)

func newLogger(s Settings, w io.Writer) *slog.Logger {
	options := logging.Options(s.LogLevel.Level)
	if s.JSONLogging {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// status knows which tasks are failing, for the log, health and metrics.
type status struct {
	log *slog.Logger

	mu      sync.Mutex
	failing map[string]string
	// reports are counted by outcome, and failures by task.
	reports, failures map[string]int
}

func newStatus(log *slog.Logger) *status {
	return &status{
		log:      log,
		failing:  map[string]string{identityTask: starting},
		reports:  map[string]int{"success": 0, "error": 0},
		failures: map[string]int{},
	}
}

const starting = "no answer from IMDS yet"

// record logs and counts how a try ended. Of a run of failures only the first is logged
// as an error, so an outage does not fill the node's journal.
func (s *status) record(ctx context.Context, task string, err error) {
	if ctx.Err() != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	wasFailing := s.failing[task] != "" && s.failing[task] != starting
	if err == nil {
		if wasFailing {
			s.log.Info("recovered", "monitor", task)
		}
		delete(s.failing, task)
		return
	}
	level := slog.LevelError
	if wasFailing {
		level = slog.LevelDebug
	}
	s.log.Log(ctx, level, "failed and will try again", "monitor", task, "error", err)
	s.failing[task] = err.Error()
	s.failures[task]++
}

func (s *status) clear(task string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.failing, task)
}

func (s *status) countReport(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.reports["success"]++
	} else {
		s.reports["error"]++
	}
}

// metrics writes the text format itself, because Prometheus's client would
// take the shim past 20 MiB.
func (s *status) metrics(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	reports, failures := maps.Clone(s.reports), maps.Clone(s.failures)
	s.mu.Unlock()
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	counter := func(name, labels string, counts map[string]int) {
		fmt.Fprintf(w, "# TYPE %s counter\n", name)
		for _, value := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(w, "%s{%s=%q} %d\n", name, labels, value, counts[value])
		}
	}
	counter("actions_total", `node_action="report",node_status`, reports)
	counter("events_error_total", "event_error_where", failures)
}

func (s *status) health(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	failing := maps.Clone(s.failing)
	s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	answer := map[string]any{"health": "OK"}
	if len(failing) > 0 {
		answer = map[string]any{"health": "degraded", "failing": failing}
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(answer) // The client has disconnected.
}

// routes are handlers by exact path.
type routes map[string]http.HandlerFunc

func (r routes) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if handler, ok := r[req.URL.Path]; ok {
		handler(w, req)
		return
	}
	http.NotFound(w, req)
}

// serve starts the endpoints that are switched on. They may share a port. A port
// that is in use is logged, and does not stop the shim.
func (s *shim) serve(ctx context.Context) {
	ports := map[uint16]routes{s.settings.ProbesPort: {}, s.settings.PrometheusPort: {}}
	if s.settings.Probes {
		ports[s.settings.ProbesPort][s.settings.ProbesPath] = s.status.health
	}
	if s.settings.Prometheus {
		ports[s.settings.PrometheusPort]["/metrics"] = s.status.metrics
	}
	for port, routes := range ports {
		if len(routes) == 0 {
			continue
		}
		server := &http.Server{Addr: netip.AddrPortFrom(s.settings.ListenAddress, port).String(), Handler: routes, ReadTimeout: 10 * time.Second}
		context.AfterFunc(ctx, func() { server.Close() })
		s.running.Go(func() {
			if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
				s.log.Error("cannot serve", "error", err)
			}
		})
	}
}
