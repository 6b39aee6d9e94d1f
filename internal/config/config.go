// Package config declares each of the function's settings once. A field's name
// is its template parameter, and its tags give the variable and the default.
package config

import (
	"time"

	"lastcall/internal/envconfig"
)

// Settings are parsed once, at start-up. Each package is handed only its part.
type Settings struct {
	Scope
	Actions
	Drain
	Serving
	Pace
	Report
	Webhook

	// DryRun answers with the plan and writes nothing.
	DryRun bool `env:"DRY_RUN" envDefault:"false" scope:"node"`
	// LiveWhenLocal lets `sam local invoke` write to real AWS and real clusters.
	LiveWhenLocal bool `env:"LIVE_WHEN_LOCAL" envDefault:"false"`

	// ZonalShift is no setting. A drain sets it while its cluster is in one.
	ZonalShift bool `env:"-"`
}

// Scope says which instances and hooks are ours.
type Scope struct {
	// ClusterNames are exact names, or "*" for every cluster.
	ClusterNames List `env:"CLUSTER_NAMES"`
	// ClusterTags are the keys that name a cluster: by their value or, for a
	// key that ends in "*", by the rest of the key. The first one present wins.
	ClusterTags            List   `env:"CLUSTER_TAGS" envDefault:"aws:eks:cluster-name,eks:cluster-name,kubernetes.io/cluster/*,alpha.eksctl.io/cluster-name"`
	CheckTagBeforeDraining bool   `env:"CHECK_TAG_BEFORE_DRAINING" envDefault:"true"`
	ManagedTag             string `env:"MANAGED_TAG" envDefault:"aws-node-termination-handler/managed"`
	// HookNames are patterns in which "*" stands for any text.
	HookNames List `env:"HOOK_NAMES" envDefault:"lastcall*,*node-termination-handler*,*node_termination_handler*"`
	// AddHooks lets the sweep give a tagged group the terminate hook it lacks.
	AddHooks bool `env:"ADD_HOOKS" envDefault:"false"`
	// LaunchReplacement detaches an instance from its group at a spot warning, so
	// that the group launches at once.
	LaunchReplacement bool `env:"LAUNCH_REPLACEMENT" envDefault:"false"`
}

// Actions say what each kind of notice leads to, and when.
type Actions struct {
	SpotAction        Action `env:"SPOT_ACTION" envDefault:"drain" scope:"node"`
	ReservationAction Action `env:"RESERVATION_ACTION" envDefault:"drain" scope:"node"`
	TerminateAction   Action `env:"TERMINATE_ACTION" envDefault:"drain" scope:"node"`
	StateChangeAction Action `env:"STATE_CHANGE_ACTION" envDefault:"drain" scope:"node"`
	RetirementAction  Action `env:"RETIREMENT_ACTION" envDefault:"drain" scope:"node"`
	MaintenanceAction Action `env:"MAINTENANCE_ACTION" envDefault:"drain" scope:"node"`
	RebalanceAction   Action `env:"REBALANCE_ACTION" envDefault:"announce" scope:"node"`
	// CordonOnly turns every drain into a cordon.
	CordonOnly bool `env:"CORDON_ONLY" envDefault:"false" scope:"node"`

	RetirementLead    time.Duration `env:"RETIREMENT_LEAD" envDefault:"24h" scope:"node"`
	MaintenanceLead   time.Duration `env:"MAINTENANCE_LEAD" envDefault:"1h" scope:"node"`
	CapacityBlockLead time.Duration `env:"CAPACITY_BLOCK_LEAD" envDefault:"10m" scope:"node"`
	// RebalanceExpiry is how long a recommendation counts without an interruption.
	RebalanceExpiry time.Duration `env:"REBALANCE_EXPIRY" envDefault:"30m" scope:"node"`
	// LaunchWait is how long a launch hook is kept alive for its node to turn
	// Ready. Zero leaves launch hooks alone.
	LaunchWait time.Duration `env:"LAUNCH_WAIT" envDefault:"15m" scope:"node"`
}

// Drain says how a node is marked and emptied.
type Drain struct {
	TaintNode                bool   `env:"TAINT_NODE" envDefault:"true" scope:"node"`
	TaintEffect              Effect `env:"TAINT_EFFECT" envDefault:"NoSchedule" scope:"node"`
	ExcludeFromLoadBalancers bool   `env:"EXCLUDE_FROM_LOAD_BALANCERS" envDefault:"true" scope:"node"`
	// TaintOutOfService taints a node once EC2 says that its machine is off.
	TaintOutOfService bool `env:"TAINT_OUT_OF_SERVICE" envDefault:"true" scope:"node"`

	DeleteLocalData bool `env:"DELETE_LOCAL_DATA" envDefault:"true" scope:"node"`
	EvictDaemonSets bool `env:"EVICT_DAEMON_SETS" envDefault:"false" scope:"node"`
	// PodTerminationGracePeriod is in seconds. Negative keeps each pod's own.
	PodTerminationGracePeriod int `env:"POD_TERMINATION_GRACE_PERIOD" envDefault:"-1" scope:"node"`
	// OverrideBudgets deletes a pod that is still blocked at its last call.
	OverrideBudgets bool `env:"OVERRIDE_BUDGETS" envDefault:"true" scope:"node"`
	// BudgetPatience, unless zero, brings the last call forward to this long
	// after the drain began, for one pod of a budget at a time.
	BudgetPatience time.Duration `env:"BUDGET_PATIENCE" envDefault:"0s" scope:"node"`
	// TeardownDeadline is the time that pods get when they have nowhere to go.
	TeardownDeadline time.Duration `env:"TEARDOWN_DEADLINE" envDefault:"5m" scope:"node"`

	VolumeWait   time.Duration `env:"VOLUME_WAIT" envDefault:"2m" scope:"node"`
	BalancerWait time.Duration `env:"BALANCER_WAIT" envDefault:"6m" scope:"node"`
	// CompleteLifecycleActionDelaySeconds is a pause between a clear node and
	// the completion of its hook. Negative means none, as in NTH.
	CompleteLifecycleActionDelaySeconds int `env:"COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS" envDefault:"-1" scope:"node"`
}

// Serving says what a pod waits for before it is evicted, while time allows.
type Serving struct {
	// ReplaceFirst starts a Deployment's new pod first: always, never, or where it would otherwise go down.
	ReplaceFirst Choice `env:"REPLACE_FIRST" envDefault:"auto" scope:"pod"`
	// SuccessorWait is how long a pod under a hook waits for a successor that does not come.
	SuccessorWait time.Duration `env:"SUCCESSOR_WAIT" envDefault:"10m" scope:"pod"`
	// JobWait is how long a Job that could retry gets to finish.
	JobWait time.Duration `env:"JOB_WAIT" envDefault:"0s" scope:"pod"`
}

// Pace slows down what can wait.
type Pace struct {
	// MaxDrainsPerGroup limits the drains under hooks. Zero means no limit.
	MaxDrainsPerGroup int `env:"MAX_DRAINS_PER_GROUP" envDefault:"0" scope:"node"`
	// ReplacementWait is how long a drain under a hook waits for the group's
	// new node to turn Ready before it evicts.
	ReplacementWait time.Duration `env:"REPLACEMENT_WAIT" envDefault:"0s" scope:"node"`
	// Pause tells no pod before its last call, and keeps hooks alive.
	Pause bool `env:"PAUSE" envDefault:"false" scope:"node"`
	// DrainWindow is when drains for maintenance and rebalancing may run.
	DrainWindow Window `env:"DRAIN_WINDOW" scope:"node"`
	// ParkAfter is how long a drain may stand still before it passes to the watcher.
	ParkAfter time.Duration `env:"PARK_AFTER" envDefault:"15s" scope:"node"`
}

// Report says what is told, and how.
type Report struct {
	LogLevel                         envconfig.Level `env:"LOG_LEVEL" envDefault:"info"`
	LogFormatVersion                 int             `env:"LOG_FORMAT_VERSION" envDefault:"2"`
	EmitMetrics                      bool            `env:"EMIT_METRICS" envDefault:"true"`
	EmitKubernetesEvents             bool            `env:"EMIT_KUBERNETES_EVENTS" envDefault:"true"`
	KubernetesEventsExtraAnnotations Annotations     `env:"KUBERNETES_EVENTS_EXTRA_ANNOTATIONS"`
}

// Webhook says where messages go. The two From settings are the ARN of an SSM
// parameter or a Secrets Manager secret, and win over the plain ones.
type Webhook struct {
	WebhookURL          string  `env:"WEBHOOK_URL"`
	WebhookURLFrom      string  `env:"WEBHOOK_URL_FROM"`
	WebhookHeaders      Headers `env:"WEBHOOK_HEADERS" envDefault:"{\"Content-type\":\"application/json\"}"`
	WebhookProxy        string  `env:"WEBHOOK_PROXY"`
	WebhookTemplate     string  `env:"WEBHOOK_TEMPLATE"`
	WebhookTemplateFrom string  `env:"WEBHOOK_TEMPLATE_FROM"`
}
