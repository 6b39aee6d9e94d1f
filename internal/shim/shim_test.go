package shim

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
)

const (
	spotPath        = "spot/instance-action"
	rebalancePath   = "events/recommendations/rebalance"
	lifecyclePath   = "autoscaling/target-lifecycle-state"
	maintenancePath = "events/maintenance/scheduled"

	spotNotice = `{"action":"terminate","time":"2000-01-01T00:02:00Z"}`
	spotReport = `{"version":1,"kind":"spot","action":"terminate","time":"2000-01-01T00:02:00Z"}`
)

// A world is IMDS and EventBridge in memory, on synctest's clock, which starts
// at midnight on 1 January 2000.
type world struct {
	t          *testing.T
	mu         sync.Mutex
	metadata   map[string]string
	token, key string
	// faults answer for their paths. "/" is PutEvents.
	faults  map[string]http.HandlerFunc
	reports []string
	logs    bytes.Buffer
	status  *status
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func answer(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, code) }
}

func simulate(t *testing.T, environ string, scenario func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		s, err := Load(strings.Fields("INSTANCE_METADATA_URL=http://127.0.0.1 " + environ))
		if err != nil {
			t.Fatal(err)
		}
		w := &world{t: t, token: "first", key: "FIRST", faults: map[string]http.HandlerFunc{}, metadata: map[string]string{
			"services/partition": "aws-cn", "iam/security-credentials/": "node",
		}}
		log, metadata := newLogger(s, &w.logs), newIMDS(s, w)
		w.status = newStatus(log)
		role := ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = metadata })
		cfg := aws.Config{Credentials: aws.NewCredentialsCache(role), BaseEndpoint: new("http://127.0.0.1"), HTTPClient: &http.Client{Transport: w}}
		ctx, stop := context.WithCancel(t.Context())
		defer stop() // synctest then fails on any goroutine that stays.
		// The pause lets a scenario set the stage for the start.
		time.AfterFunc(time.Millisecond, func() { (&shim{settings: s, log: log, status: w.status, imds: metadata}).run(ctx, cfg) })
		scenario(w)
	})
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	fault := w.faults[r.URL.Path]
	w.mu.Unlock()
	if fault == nil {
		fault = w.serve
	}
	recorder := httptest.NewRecorder()
	fault(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	resp := recorder.Result()
	resp.Request = r
	return resp, nil
}

func (w *world) serve(out http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	path := strings.TrimPrefix(r.URL.Path, "/latest/meta-data/")
	switch {
	case path == "/":
		w.putEvents(out, r)
	case r.Method == http.MethodPut:
		out.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		fmt.Fprint(out, w.token)
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != w.token:
		out.WriteHeader(http.StatusUnauthorized)
	case strings.HasSuffix(path, "/document"):
		fmt.Fprint(out, `{"accountId":"111122223333","region":"cn-north-1","instanceId":"i-1"}`)
	case strings.HasSuffix(path, "/node"):
		fmt.Fprintf(out, `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"s","Expiration":"2100-01-01T00:00:00Z"}`, w.key)
	case w.metadata[path] == "":
		out.WriteHeader(http.StatusNotFound)
	default:
		fmt.Fprint(out, w.metadata[path])
	}
}

func (w *world) putEvents(out http.ResponseWriter, r *http.Request) {
	if !strings.Contains(r.Header.Get("Authorization"), w.key+"/") {
		http.Error(out, `{"__type":"ExpiredTokenException"}`, http.StatusBadRequest)
		return
	}
	var in struct{ Entries []map[string]string }
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil || len(in.Entries) != 1 ||
		in.Entries[0]["Source"] != "lastcall.imds-shim" || in.Entries[0]["DetailType"] != "arn:aws-cn:ec2:cn-north-1:111122223333:instance/i-1" {
		w.t.Errorf("PutEvents: %v, %v", in, err)
		return
	}
	w.reports = append(w.reports, in.Entries[0]["Detail"])
	fmt.Fprint(out, `{"FailedEntryCount":0,"Entries":[{"EventId":"1"}]}`)
}

func (w *world) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) set(path, body string)                { w.change(func() { w.metadata[path] = body }) }
func (w *world) fail(path string, f http.HandlerFunc) { w.change(func() { w.faults[path] = f }) }

// expect checks what is reported in the time to come.
func (w *world) expect(within time.Duration, want ...string) {
	w.t.Helper()
	time.Sleep(within)
	synctest.Wait()
	if !slices.Equal(w.reports, want) {
		w.t.Errorf("reported %q, want %q\n%s", w.reports, want, &w.logs)
	}
	w.reports = nil
}

func (w *world) expectHealth(code int, text string) {
	w.t.Helper()
	recorder := httptest.NewRecorder()
	w.status.health(recorder, nil)
	if recorder.Code != code || !strings.Contains(recorder.Body.String(), text) {
		w.t.Errorf("health is %d %s, want %d with %q", recorder.Code, recorder.Body, code, text)
	}
}

func TestASpotNoticeIsReportedInHalfASecondAndOnceThoughItsTimeDrifts(t *testing.T) {
	for _, action := range []string{"terminate", "stop", "hibernate"} {
		simulate(t, "", func(w *world) {
			notice, report := strings.Replace(spotNotice, "terminate", action, 1), strings.Replace(spotReport, "terminate", action, 1)
			w.expect(time.Second)
			w.set(spotPath, notice)
			w.expect(500*time.Millisecond, report)
			w.set(spotPath, strings.Replace(notice, ":00Z", ":01Z", 1))
			w.expect(10 * time.Second)

			w.set(spotPath, "") // The instance is running again.
			w.expect(time.Second)
			w.set(spotPath, notice)
			w.expect(time.Second, report)
		})
	}
}

func TestOnlyLeavingServiceIsALifecycleNotice(t *testing.T) {
	simulate(t, "", func(w *world) {
		for _, state := range []string{"Warmed:Stopped", "InService", "Standby", "Detached"} {
			w.set(lifecyclePath, state)
			w.expect(time.Second)
		}
		for _, state := range []string{"Warmed:Stopped", "Terminated"} {
			w.set(lifecyclePath, state)
			w.expect(5*time.Second, `{"version":1,"kind":"lifecycle","state":"`+state+`"}`)
		}
	})
}

func TestMaintenanceIsFollowedToItsEnd(t *testing.T) {
	event := func(state, minute string) string {
		return `[{"EventId":"instance-event-1","Code":"system-reboot","State":"` + state + `","NotBefore":"1 Jan 2000 00:` + minute + `:00 GMT","NotAfter":""}]`
	}
	report := func(state, minute string) string {
		return `{"version":1,"kind":"maintenance","id":"instance-event-1","code":"system-reboot","state":"` + state + `","notBefore":"2000-01-01T00:` + minute + `:00Z"}`
	}
	for name, c := range map[string]struct{ start, then, want string }{
		"canceled":               {"30", event("canceled", "30"), report("canceled", "30")},
		"moved":                  {"30", event("active", "45"), report("active", "45")},
		"gone before its window": {"30", "[]", report("canceled", "30")},
		"gone after its start":   {"00", "", report("completed", "00")},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "", func(w *world) {
				w.set(maintenancePath, event("active", c.start))
				w.expect(5*time.Second, report("active", c.start))
				w.set(maintenancePath, "<html>") // A bad answer cancels nothing.
				w.expect(5 * time.Second)
				w.set(maintenancePath, c.then)
				w.expect(5*time.Second, c.want)
			})
		})
	}
}

func TestSwitchesChooseWhatIsReported(t *testing.T) {
	const off = "ENABLE_SPOT_INTERRUPTION_DRAINING=false ENABLE_SCHEDULED_EVENT_DRAINING=false ENABLE_ASG_LIFECYCLE_DRAINING=false ENABLE_REBALANCE_MONITORING=false"
	for environ, want := range map[string][]string{
		off:                                     nil,
		"DRY_RUN=true":                          nil,
		off + " ENABLE_REBALANCE_DRAINING=true": {`{"version":1,"kind":"rebalance","time":"2000-01-01T00:00:00Z"}`},
	} {
		simulate(t, environ, func(w *world) {
			w.set(spotPath, spotNotice)
			w.set(rebalancePath, `{"noticeTime":"2000-01-01T00:00:00Z"}`)
			w.set(lifecyclePath, "Terminated")
			w.set(maintenancePath, maintenanceSample)
			w.expect(5*time.Second, want...)
		})
	}
}

func TestAFaultShowsInHealthAndLosesNoNotice(t *testing.T) {
	const token, spot = "/latest/api/token", "/latest/meta-data/" + spotPath
	for _, c := range []struct {
		path  string
		fault http.HandlerFunc
		shows string
	}{
		{token, answer(503, ""), "503"},
		{token, answer(404, ""), "404"},
		{token, hang, "host networking or a hop limit"},
		{spot, answer(500, ""), "500"},
		{spot, hang, "SPOT_ITN_MONITOR"},
		{spot, answer(200, "{"), "decoding"},
		{spot, answer(200, spotNotice+strings.Repeat(" ", maxResponse)), "too large"},
		{"/latest/meta-data/services/partition", answer(404, ""), "only part"},
		{"/latest/meta-data/iam/security-credentials/", answer(404, ""), "no EC2 IMDS role"},
		{"/", hang, "deadline exceeded"},
		{"/", answer(400, `{"__type":"AccessDeniedException"}`), "AccessDenied"},
		{"/", answer(200, `{"FailedEntryCount":1,"Entries":[{"ErrorCode":"InternalFailure"}]}`), "InternalFailure"},
		{"/", answer(200, `{}`), "did not answer"},
	} {
		t.Run(c.shows, func(t *testing.T) {
			simulate(t, "", func(w *world) {
				w.fail(c.path, c.fault)
				w.set(spotPath, spotNotice)
				w.expect(7 * time.Second)
				w.expectHealth(503, c.shows)
				w.expect(time.Minute)
				w.fail(c.path, nil)
				w.expect(11*time.Second, spotReport)
				w.expectHealth(200, `{"health":"OK"}`)
				if n := strings.Count(w.logs.String(), "level=error"); n != 1 {
					t.Errorf("%d errors logged, want 1:\n%s", n, &w.logs)
				}
			})
		})
	}
}

func TestAHangingPathDelaysNoOther(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.fail("/latest/meta-data/"+lifecyclePath, hang)
		w.expect(time.Second)
		w.set(spotPath, spotNotice)
		w.expect(500*time.Millisecond, spotReport)
	})
}

func TestExpiredTokensAndCredentialsAreReplaced(t *testing.T) {
	simulate(t, "METADATA_TRIES=1", func(w *world) {
		w.set(lifecyclePath, "Terminated")
		w.expect(time.Second, `{"version":1,"kind":"lifecycle","state":"Terminated"}`)
		w.change(func() { w.token, w.key = "second", "SECOND" })
		w.set(spotPath, spotNotice)
		w.expect(time.Second, spotReport)
	})
}

func TestADeliveryOutlastsIMDSButNotItsNotice(t *testing.T) {
	for want, then := range map[string]http.HandlerFunc{spotReport: hang, "": answer(404, "")} {
		simulate(t, "", func(w *world) {
			w.fail("/", answer(500, ""))
			w.set(spotPath, spotNotice)
			w.expect(time.Second)
			w.fail("/latest/meta-data/"+spotPath, then)
			w.expect(10 * time.Second)
			w.fail("/", nil)
			w.expect(10*time.Second, strings.Fields(want)...)
		})
	}
}
