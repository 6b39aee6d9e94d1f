//go:build extra

package terraform_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

type object = map[string]any

// plan is the output of `tofu show -json`.
type plan struct {
	Changes []struct {
		Address, Type string
		Module        string `json:"module_address"`
		Index         any
		Change        struct{ Before, After object }
	} `json:"resource_changes"`
}

// A module has the attributes of its resources, by type and for_each key.
type module map[string]map[string]object

func (p plan) module(name string) module {
	m := module{}
	for _, r := range p.Changes {
		if r.Module != "module."+name {
			continue
		}
		if m[r.Type] == nil {
			m[r.Type] = map[string]object{}
		}
		key, _ := r.Index.(string)
		m[r.Type][key] = r.Change.After
	}
	return m
}

var (
	// wiring is SAM's own keys, and references to what the module names differently.
	wiring = regexp.MustCompile(`^/(Drainer/(CodeUri|Role|.*/Type)|AccessEntry/PrincipalArn|FailedEventsPolicy/Queues/0)$`)
	// queueARN is what a plan shows only once the queue exists.
	queueARN = regexp.MustCompile(`/(OnFailure/Destination|DeadLetterConfig/Arn)$`)
)

// asTemplate writes the resources under the template's logical IDs and property names.
func (m module) asTemplate() object {
	one := func(kind string) object { return m["aws_"+kind][""] }
	role := pick(one("iam_role"), "Description", "PermissionsBoundary", "RoleName=name", "AssumeRolePolicyDocument=assume_role_policy")
	var policies []any
	for _, policy := range m["aws_iam_role_policy"] {
		policies = append(policies, pick(policy, "PolicyName=name", "PolicyDocument=policy"))
	}
	role["Policies"] = policies
	resources := object{
		"Drainer":            m.function(),
		"Role":               role,
		"AccessEntry":        pick(m["aws_eks_access_entry"]["a"], "ClusterName", "KubernetesGroups"),
		"ShimPolicy":         pick(one("iam_policy"), "Description", "PolicyDocument=policy"),
		"FailedEvents":       pick(one("sqs_queue"), "MessageRetentionPeriod=message_retention_seconds", "SqsManagedSseEnabled"),
		"FailedEventsPolicy": pick(one("sqs_queue_policy"), "PolicyDocument=policy"),
		"Logs":               pick(one("cloudwatch_log_group"), "LogGroupName=name", "RetentionInDays"),
		"Dashboard":          pick(one("cloudwatch_dashboard"), "DashboardName", "DashboardBody"),
	}
	for id, query := range m["aws_cloudwatch_query_definition"] {
		resources[id] = pick(query, "Name", "LogGroupNames", "QueryString")
	}
	for id, attributes := range m["aws_cloudwatch_metric_alarm"] {
		resources[id] = alarm(attributes)
	}
	return resources
}

func (m module) function() object {
	attributes := m["aws_lambda_function"][""]
	f := pick(attributes, "FunctionName", "Description", "Handler", "Runtime", "Architectures", "MemorySize", "Timeout")
	f["Environment"] = pick(block(attributes["environment"]), "Variables")
	f["LoggingConfig"] = pick(block(attributes["logging_config"]), "LogGroup", "LogFormat")
	f["VpcConfig"] = pick(block(attributes["vpc_config"]), "SubnetIds", "SecurityGroupIds")
	f["Tracing"] = block(attributes["tracing_config"])["mode"]
	f["RecursiveLoop"] = m["aws_lambda_function_recursion_config"][""]["recursive_loop"]
	async := m["aws_lambda_function_event_invoke_config"][""]
	config := pick(async, "MaximumRetryAttempts", "MaximumEventAgeInSeconds")
	config["DestinationConfig"] = object{"OnFailure": pick(block(block(async["destination_config"])["on_failure"]), "Destination")}
	f["EventInvokeConfig"] = config
	events := object{}
	for name, rule := range m["aws_cloudwatch_event_rule"] {
		target := m["aws_cloudwatch_event_target"][name]
		event := pick(rule, "State", "Pattern=event_pattern", "Schedule=schedule_expression")
		event["Input"] = target["input"]
		event["DeadLetterConfig"] = pick(block(target["dead_letter_config"]), "Arn")
		event["RetryPolicy"] = pick(block(target["retry_policy"]), "MaximumEventAgeInSeconds")
		events[name] = object{"Properties": event}
	}
	f["Events"] = events
	return f
}

func alarm(attributes object) object {
	a := pick(attributes, "AlarmName", "AlarmDescription", "AlarmActions", "OKActions=ok_actions", "Namespace", "MetricName",
		"Statistic", "Period", "EvaluationPeriods", "DatapointsToAlarm", "ComparisonOperator", "Threshold", "TreatMissingData")
	a["Dimensions"] = dimensions(attributes)
	queries, _ := attributes["metric_query"].([]any)
	var metrics []any
	for _, q := range queries {
		query, metric := pick(q.(object), "Id", "Expression", "ReturnData"), block(q.(object)["metric"])
		stat, series := pick(metric, "Stat", "Period"), pick(metric, "Namespace", "MetricName")
		query["MetricStat"], stat["Metric"], series["Dimensions"] = stat, series, dimensions(metric)
		metrics = append(metrics, query)
	}
	a["Metrics"] = metrics
	return a
}

func dimensions(attributes object) (list []any) {
	byName, _ := attributes["dimensions"].(object)
	for name, value := range byName {
		list = append(list, object{"Name": name, "Value": value})
	}
	return list
}

var wordStart = regexp.MustCompile(`\B[A-Z]`)

// pick reads each property from the attribute after its "=", or else from its own name in snake case.
func pick(attributes object, properties ...string) object {
	picked := object{}
	for _, property := range properties {
		property, attribute, renamed := strings.Cut(property, "=")
		if !renamed {
			attribute = strings.ToLower(wordStart.ReplaceAllString(property, "_$0"))
		}
		picked[property] = attributes[attribute]
	}
	return picked
}

// block is the first of a list of blocks, or nil.
func block(x any) object {
	if list, _ := x.([]any); len(list) > 0 {
		return list[0].(object)
	}
	return nil
}

// flatten writes each scalar under its path. It opens JSON within strings, and
// leaves out what is empty or has the value that AWS assumes.
func flatten(into map[string]string, path string, x any) {
	switch x := x.(type) {
	case nil:
	case object:
		for key, item := range x {
			flatten(into, path+"/"+key, item)
		}
	case []any:
		for i, item := range x {
			// Terraform keeps queries and policies in no order.
			named, _ := item.(object)
			flatten(into, fmt.Sprint(path, "/", cmp.Or(named["Id"], named["PolicyName"], any(i))), item)
		}
	case float64:
		if x != 0 {
			into[path] = strconv.FormatFloat(x, 'f', -1, 64)
		}
	default:
		var inner object
		if text := fmt.Sprint(x); json.Unmarshal([]byte(text), &inner) == nil {
			flatten(into, path, inner)
		} else if text != "" && text != "ENABLED" {
			into[path] = text
		}
	}
}
