package handler

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/caarlos0/env/v11"
	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"lastcall/internal/balancer"
	"lastcall/internal/check"
	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/dryrun"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/launch"
	"lastcall/internal/locate"
	"lastcall/internal/operate"
	"lastcall/internal/plan"
	"lastcall/internal/provision"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/sweep"
	"lastcall/internal/termination"
	"lastcall/internal/throttle"
	"lastcall/internal/trace"
	"lastcall/internal/verify"
	"lastcall/internal/webhook"
)

// New builds the handler from its environment. It makes no call.
func New(ctx context.Context, environ []string, out io.Writer) (*Handler, error) {
	settings, err := config.Load(environ)
	if err != nil {
		return nil, err
	}
	cfg, err := loadAWS(ctx)
	if err != nil {
		return nil, fmt.Errorf("configuring AWS: %w", err)
	}
	sender, err := webhook.New(settings.Webhook, cfg)
	if err != nil {
		return nil, err
	}
	// What client-go would log, the caller gets as an error.
	klog.SetLogger(logr.Discard())

	vars := env.ToMap(environ)
	h := &Handler{settings: settings, region: cfg.Region, function: vars["AWS_LAMBDA_FUNCTION_NAME"], local: vars["AWS_SAM_LOCAL"] == "true"}
	var locked string
	if h.local && !settings.LiveWhenLocal && !isLoopback(aws.ToString(cfg.BaseEndpoint)) {
		locked = "sam local invoke has your real credentials; set LiveWhenLocal to write with them"
	}
	guard := dryrun.Guard{Always: locked != "", ByDefault: settings.DryRun}
	trace.AWS(&cfg)
	throttle.AWS(&cfg)
	guard.AWS(&cfg)
	wrap := func(next http.RoundTripper) http.RoundTripper {
		return dryrun.Transport{Guard: guard, Next: trace.Transport(next)}
	}

	h.report = report.New(settings.Report, h.function, h.region, out, sender)
	h.wire(cfg, cluster.NewPool(cfg, settings.Scope, wrap), locked)
	return h, nil
}

func (h *Handler) wire(cfg aws.Config, clusters *cluster.Pool, locked string) {
	dryRun := locked
	if h.settings.DryRun {
		dryRun = "DryRun is true"
	}
	s, instances := h.settings, fleet.New(cfg, h.settings.Scope)
	h.fleet = instances
	nodes := locate.Finder{Clusters: clusters, Fleet: instances}
	h.hooks, h.lambda = hook.New(cfg, s.HookNames), lambda.NewFromConfig(cfg)
	resolver := verify.Resolver{Stack: s, ClusterTags: clusters.Tags, Group: instances.RecentGroup}
	h.verifier = verify.Verifier{Fleet: instances, Nodes: nodes, OwnsHook: h.hooks.Ours, Resolver: resolver, DryRun: locked}
	h.reconciler = termination.Reconciler{
		Function: h.function, Nodes: nodes, Fleet: instances, ClusterDeleting: clusters.Deleting, Balancers: balancer.New(cfg).Holding, Resume: h.resume,
		Resolve: resolver.Resolve, ZonalShift: clusters.Shifted,
	}
	h.launcher = launch.Launcher{Nodes: nodes, Restore: h.reconciler.Run}
	h.planner = plan.Planner{Nodes: nodes, Hooks: h.hooks.List, Groups: instances.RecentGroups}
	h.provisioner = &provision.Provisioner{Enabled: s.AddHooks, DryRun: dryRun, IsLive: h.verifier.IsLive, Hooks: h.hooks, Groups: instances.GroupsWithWarmPools, Report: h.report}
	h.sweeper = sweep.Sweeper{
		Settings: s, Function: h.function, DryRun: dryRun != "", Fleet: instances, Resume: h.resume, Clusters: clusters,
		Report: h.report, Serve: h.serveAll, AddHooks: h.provisioner.Add,
	}
	h.operator = operate.Operator{Settings: s, DryRun: dryRun, Verifier: h.verifier, Clusters: clusters, Report: h.report, Resume: h.resume}
	h.checker = check.Checker{
		Stack:    check.Stack{Settings: s, Function: h.function, Region: h.region, DryRun: dryRun},
		Clusters: clusters, Fleet: instances, Hooks: h.hooks, Lambda: h.lambda, Report: h.report,
	}
}

// loadAWS makes the SDK ride out a storm: it retries for half a minute or until
// the caller's deadline, quickly, and never runs out of retry tokens.
func loadAWS(ctx context.Context) (aws.Config, error) {
	client := awshttp.NewBuildableClient().WithTimeout(10 * time.Second).
		WithDialerOptions(func(d *net.Dialer) { d.Timeout = 3 * time.Second }).
		// A function has 1,024 file descriptors, and one event can name more instances.
		WithTransportOptions(func(t *http.Transport) { t.MaxConnsPerHost = 64 })
	retryer := func() aws.Retryer {
		return awsretry.NewStandard(func(o *awsretry.StandardOptions) {
			o.MaxAttempts, o.RateLimiter = 16, ratelimit.None
			o.Backoff = awsretry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) { return retry.Delay(attempt), nil })
		})
	}
	return awsconfig.LoadDefaultConfig(ctx, awsconfig.WithHTTPClient(client), awsconfig.WithRetryer(retryer))
}

func isLoopback(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}
