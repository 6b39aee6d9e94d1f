package migrate

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Mode is how NTH learned of notices.
type Mode string

const (
	Queue Mode = "queue"
	IMDS  Mode = "IMDS"
)

// A key is one of NTH's settings, and what becomes of it.
type key struct {
	helm, env    string // Its names in the chart and in NTH's environment. It may lack one.
	only         Mode   // The one mode that reads it, if not both.
	supersededBy string // The variable that NTH prefers, if that is set too.

	to    []string                     // The parameters that take its value.
	parse func(string) (string, error) // Spells the value as the template wants it.
	// variable is the shell variable that stands in for a value that must not
	// be printed, or that is kept outside the file.
	variable string
	// implicit is NTH's default, where ours differs, and change is what ours does.
	implicit, change string

	differs, needless string // Why, unless it is simply carried over.
}

func to(parameters ...string) []string { return parameters }

const (
	oldName     = "Only older charts read this key. If yours did not, drop the parameter."
	misspelling = "The chart's README had this spelling, but no chart read it."
	metrics     = "Metrics go to CloudWatch, under NTH's names."
	shim        = "Only the shim reads IMDS. It takes the same variable."
	noPod       = "There is no pod."
	noQueue     = "There is no queue."
	noWorkers   = "Each notice gets an invocation of its own."
)

// keys holds every key that any version of the chart has had. Of two keys for
// one variable, the chart prefers the later.
var keys = slices.Concat([]key{
	{helm: modeKey, env: modeVariable, needless: "EventBridge invokes the function in either case."},
	{helm: "dryRun", env: "DRY_RUN", to: to("DryRun"), parse: boolean,
		differs: "A dry run of Lastcall also leaves hooks alone."},
	{helm: "cordonOnly", env: "CORDON_ONLY", to: to("CordonOnly"), parse: boolean},
	{helm: "taintNode", env: "TAINT_NODE", to: to("TaintNode"), parse: boolean, implicit: "false",
		change: "Nodes are tainted as well as cordoned."},
	{env: "TAINT_EFFECT", to: to("TaintEffect"), parse: taintEffect},
	{helm: "enableOutOfServiceTaint", env: "ENABLE_OUT_OF_SERVICE_TAINT", to: to("TaintOutOfService"), parse: boolean, implicit: "false",
		change:  "A node whose machine is off gets the out-of-service taint, which frees its volumes.",
		differs: "The taint comes once the machine is off, not after the drain."},
	{helm: "excludeFromLoadBalancers", env: "EXCLUDE_FROM_LOAD_BALANCERS", to: to("ExcludeFromLoadBalancers"), parse: boolean, implicit: "false",
		change: "A draining node leaves its load balancers."},
	{helm: "deleteLocalData", env: "DELETE_LOCAL_DATA", to: to("DeleteLocalData"), parse: boolean,
		differs: "With false, a pod with an emptyDir stays, but the others still leave."},
	{helm: "ignoreDaemonSets", env: "IGNORE_DAEMON_SETS",
		differs: "DaemonSet pods stay and never fail a drain. EvictDaemonSets evicts them."},
	{helm: "ignoreDaemonsSets", needless: misspelling},
	{helm: "podTerminationGracePeriod", env: "POD_TERMINATION_GRACE_PERIOD", to: to("PodTerminationGracePeriod"), parse: integer},
	{helm: "gracePeriod", env: "GRACE_PERIOD", supersededBy: "POD_TERMINATION_GRACE_PERIOD", to: to("PodTerminationGracePeriod"), parse: integer,
		differs: oldName},
	{helm: "nodeTerminationGracePeriod", env: "NODE_TERMINATION_GRACE_PERIOD",
		differs: "A drain lasts until AWS's own deadline. BudgetPatience limits the wait for budgets."},
	{helm: "awsRegion", env: "AWS_REGION", to: to(regionOption), parse: region},

	{helm: "emitKubernetesEvents", env: "EMIT_KUBERNETES_EVENTS", to: to("EmitKubernetesEvents"), parse: boolean, implicit: "false",
		change: "Drains write Kubernetes Events."},
	{helm: "kubernetesEventsExtraAnnotations", env: "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS", to: to("KubernetesEventsExtraAnnotations")},
	{helm: "kubernetesExtraEventsAnnotations", supersededBy: "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS", to: to("KubernetesEventsExtraAnnotations"),
		differs: misspelling},
	{helm: "logLevel", env: "LOG_LEVEL", to: to("LogLevel"), parse: lowerCase},
	{helm: "logFormatVersion", env: "LOG_FORMAT_VERSION", to: to("LogFormatVersion"), parse: logFormat, implicit: "1",
		change: "Logs have the fields of format 2."},
	{helm: "jsonLogging", env: "JSON_LOGGING", differs: "Logs are always JSON."},
	{helm: "enablePrometheusServer", env: "ENABLE_PROMETHEUS_SERVER", differs: metrics},
	{helm: "prometheusServerPort", env: "PROMETHEUS_SERVER_PORT", needless: metrics},
	{helm: "podMonitor", needless: metrics},
	{helm: "serviceMonitor", needless: metrics},

	{helm: "webhookURL", env: "WEBHOOK_URL", to: to("WebhookURL"), variable: "WEBHOOK_URL"},
	{helm: secretKey, env: "WEBHOOK_URL", to: to("WebhookURL"), variable: "WEBHOOK_URL",
		differs: "Lastcall reads no Secrets. Take the URL from the Secret's key webhookurl."},
	{helm: "webhookHeaders", env: "WEBHOOK_HEADERS", to: to("WebhookHeaders"), variable: "WEBHOOK_HEADERS"},
	{helm: "webhookProxy", env: "WEBHOOK_PROXY", to: to("WebhookProxy"), variable: "WEBHOOK_PROXY"},
	{helm: "webhookTemplate", env: "WEBHOOK_TEMPLATE", supersededBy: "WEBHOOK_TEMPLATE_FILE", to: to("WebhookTemplate"),
		differs: "It is sent when a drain starts and when it ends. Test .Stage to tell which."},
	{helm: configMapName, env: "WEBHOOK_TEMPLATE_FILE", to: to("WebhookTemplateFrom"), variable: templateARN,
		differs: "Lastcall reads no ConfigMaps. Put the template in an SSM parameter."},
	{helm: configMapKey, needless: "Lastcall reads no ConfigMaps."},

	{helm: "checkTagBeforeDraining", env: "CHECK_TAG_BEFORE_DRAINING", only: Queue, to: to("CheckTagBeforeDraining"), parse: boolean},
	{helm: "checkASGTagBeforeDraining", env: "CHECK_ASG_TAG_BEFORE_DRAINING", only: Queue, supersededBy: "CHECK_TAG_BEFORE_DRAINING",
		to: to("CheckTagBeforeDraining"), parse: boolean, differs: oldName},
	{helm: "managedTag", env: "MANAGED_TAG", only: Queue, to: to("ManagedTag")},
	{helm: "managedAsgTag", env: "MANAGED_ASG_TAG", only: Queue, supersededBy: "MANAGED_TAG", to: to("ManagedTag"), differs: oldName},
	{helm: "assumeAsgTagPropagation", env: "ASSUME_ASG_TAG_PROPAGATION", needless: "The tag counts on the instance or on its group."},
	{helm: "completeLifecycleActionDelaySeconds", env: "COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", only: Queue,
		to: to("CompleteLifecycleActionDelaySeconds"), parse: integer},
	{helm: "heartbeatInterval", env: "HEARTBEAT_INTERVAL", only: Queue, differs: "Heartbeats are always on, paced by the hook's timeout."},
	{helm: "heartbeatUntil", env: "HEARTBEAT_UNTIL", only: Queue, differs: "Heartbeats last until the node is clear or the hook's time is up."},
	{helm: "workers", env: "WORKERS", differs: noWorkers + " MaxDrainsPerGroup sets a limit."},
	{helm: "useProviderId", env: "USE_PROVIDER_ID", needless: "Nodes are always found by provider ID."},
	{helm: "deleteSqsMsgIfNodeNotFound", env: "DELETE_SQS_MSG_IF_NODE_NOT_FOUND", only: Queue,
		differs: "The hook of an instance that has no node is always completed."},
	{helm: "queueURL", env: queueVariable, needless: noQueue},
	{helm: "enabled", needless: "It is a parent chart's switch for NTH."},
	{helm: "sqsMsgVisibilityTimeoutSec", env: "SQS_MSG_VISIBILITY_TIMEOUT_SEC", needless: noQueue},

	{helm: "enableSpotInterruptionDraining", env: "ENABLE_SPOT_INTERRUPTION_DRAINING", only: IMDS, to: to("SpotAction"), parse: action("drain")},
	{helm: lifecycleKey, env: "ENABLE_ASG_LIFECYCLE_DRAINING", only: IMDS, to: to("TerminateAction"), parse: action("drain")},
	{helm: "enableScheduledEventDraining", env: "ENABLE_SCHEDULED_EVENT_DRAINING", only: IMDS,
		to: to("MaintenanceAction", "RetirementAction"), parse: action("drain")},
	{helm: "enableRebalanceMonitoring", env: "ENABLE_REBALANCE_MONITORING", only: IMDS, to: to(rebalanceAction), parse: action("cordon")},
	{helm: "enableRebalanceDraining", env: "ENABLE_REBALANCE_DRAINING", only: IMDS, to: to(rebalanceAction), parse: action("drain")},
	{helm: "metadataTries", env: "METADATA_TRIES", needless: shim},
	{helm: "instanceMetadataURL", env: "INSTANCE_METADATA_URL", needless: shim},
	{helm: "procUptimeFile", env: "UPTIME_FROM_FILE", needless: "A reboot shows in the node's boot ID."},

	{helm: "enableProbesServer", env: "ENABLE_PROBES_SERVER", needless: noPod},
	{helm: "probesServerPort", env: "PROBES_SERVER_PORT", needless: noPod},
	{helm: "probesServerEndpoint", env: "PROBES_SERVER_ENDPOINT", needless: noPod},
},
	like(key{only: IMDS, differs: "If this kept NTH off some nodes, do not tag those."},
		"nodeSelector linuxNodeSelector windowsNodeSelector daemonsetNodeSelector",
		"affinity linuxAffinity windowsAffinity daemonsetAffinity targetNodeOs"),
	like(key{needless: "The function uses its own role, in its own account and region."},
		"serviceAccount awsEndpoint awsAccessKeyID awsSecretAccessKey",
		"AWS_ENDPOINT AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_DEFAULT_REGION",
		"AWS_ROLE_ARN AWS_WEB_IDENTITY_TOKEN_FILE AWS_STS_REGIONAL_ENDPOINTS"),
	like(key{differs: "The function uses no proxy, except WebhookProxy for the webhook."},
		"HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy"),
	like(key{needless: "Lastcall finds each cluster through EKS, and paces its own calls."},
		"KUBERNETES_SERVICE_HOST KUBERNETES_SERVICE_PORT KUBE_API_QPS KUBE_API_BURST USE_APISERVER_CACHE"),
	like(key{needless: noPod},
		"global image nameOverride fullnameOverride namespace rbac customLabels replicas resources probes",
		"podLabels linuxPodLabels windowsPodLabels podDisruptionBudget terminationGracePeriodSeconds",
		"podAnnotations linuxPodAnnotations windowsPodAnnotations linuxAnnotations windowsAnnotations",
		"securityContext podSecurityContext priorityClassName daemonsetPriorityClassName",
		"tolerations linuxTolerations windowsTolerations daemonsetTolerations topologySpreadConstraints",
		"strategy updateStrategy linuxUpdateStrategy windowsUpdateStrategy nodeSelectorTermsOs nodeSelectorTermsArch",
		"useHostNetwork dnsConfig dnsPolicy linuxDnsPolicy windowsDnsPolicy",
		"NODE_NAME POD_NAME NAMESPACE TZ GOMAXPROCS GOMEMLIMIT GODEBUG"),
)

// The names that the code treats specially.
const (
	modeKey, modeVariable = "enableSqsTerminationDraining", "ENABLE_SQS_TERMINATION_DRAINING"
	queueVariable         = "QUEUE_URL"
	lifecycleKey          = "enableASGLifecycleDraining"
	secretKey             = "webhookURLSecretName"
	configMapName         = "webhookTemplateConfigMapName"
	configMapKey          = "webhookTemplateConfigMapKey"
	templateARN           = "WEBHOOK_TEMPLATE_ARN"
	rebalanceAction       = "RebalanceAction"
	regionOption          = "--region"
)

// like makes a key for each name. One with an underscore or no lower case is a variable's.
func like(model key, names ...string) []key {
	var all []key
	for name := range strings.FieldsSeq(strings.Join(names, " ")) {
		k := model
		if strings.Contains(name, "_") || name == strings.ToUpper(name) {
			k.env = name
		} else {
			k.helm = name
		}
		all = append(all, k)
	}
	return all
}

// The parsers accept what NTH does. Their errors never repeat the value.

func boolean(text string) (string, error) {
	b, err := strconv.ParseBool(text)
	if err != nil {
		return "", errors.New("must be true or false")
	}
	return strconv.FormatBool(b), nil
}

func action(whenOn string) func(string) (string, error) {
	return func(text string) (string, error) {
		on, err := boolean(text)
		if on == "true" {
			return whenOn, nil
		}
		return "ignore", err
	}
}

func integer(text string) (string, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return "", errors.New("must be a whole number")
	}
	return strconv.Itoa(n), nil
}

func logFormat(text string) (string, error) {
	text, err := integer(text)
	n, _ := strconv.Atoi(text)
	return strconv.Itoa(min(max(n, 1), 2)), err
}

func taintEffect(text string) (string, error) {
	if text == "PreferNoSchedule" || text == "NoExecute" {
		return text, nil
	}
	return "NoSchedule", nil
}

func lowerCase(text string) (string, error) { return strings.ToLower(text), nil }

const regionPattern = `[a-z]+(?:-[a-z]+)+-\d+`

var regionName = regexp.MustCompile(`^` + regionPattern + `$`)

// queueRegion finds the region in the host of a queue's URL, old or new.
var queueRegion = regexp.MustCompile(`^[^/]*//(?:(?:[^/]*\.)?sqs(?:-fips)?\.(` + regionPattern + `)\.|(` + regionPattern + `)\.queue\.)`)

func region(text string) (string, error) {
	if !regionName.MatchString(text) {
		return "", errors.New("must be a region such as us-east-1")
	}
	return text, nil
}
