package stack_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"lastcall/internal/lab/stack"
)

func TestTheRoleIsNamedOnlyOnRequest(t *testing.T) {
	// With a name, CloudFormation would replace the role of an existing stack.
	if role := deploy(t).Resources["Role"].Properties; strings.Contains(string(role), "RoleName") {
		t.Errorf("got %s", role)
	}
	if got := deploy(t, "RoleName=drainer").Outputs["RoleArn"]; got != "arn:aws:iam::123456789012:role/drainer" {
		t.Errorf("got %s", got)
	}
}

func TestAPartitionIsAskedOnlyForWhatItHas(t *testing.T) {
	type function struct{ RecursiveLoop, Tracing string }
	for partition, want := range map[string]function{"aws": {"Allow", "Active"}, "aws-us-gov": {"", "Active"}, "aws-cn": {"", "PassThrough"}} {
		var got function
		must(0, json.Unmarshal(must(load(stack.Input{Partition: partition}))(t).Resources["Drainer"].Properties, &got))(t)
		if got != want {
			t.Errorf("%s: got %+v, want %+v", partition, got, want)
		}
	}
}

func TestTheQueueOpensOnlyOnceEveryRuleCanDeliver(t *testing.T) {
	after := must(stack.Read(root + "template.yaml"))(t).Resources["FailedEventsPolicy"].DependsOn
	for _, rule := range deploy(t).Rules {
		if permission := "Drainer" + rule.Name + "Permission"; !slices.Contains(after, permission) {
			t.Errorf("FailedEventsPolicy must depend on %s", permission)
		}
	}
}

func TestAlarmsAreQuietWithNoDataAndAnnounceTheirRecovery(t *testing.T) {
	topic := []string{"arn:aws:sns:us-east-1:123456789012:pager"}
	for id, r := range deploy(t, "AlarmTopic="+topic[0]).Resources {
		if r.Type != "AWS::CloudWatch::Alarm" {
			continue
		}
		var alarm struct {
			AlarmActions, OKActions []string
			TreatMissingData        string
		}
		must(0, json.Unmarshal(r.Properties, &alarm))(t)
		if !slices.Equal(alarm.AlarmActions, topic) || !slices.Equal(alarm.OKActions, topic) {
			t.Errorf("%s needs the topic in AlarmActions and OKActions: %+v", id, alarm)
		}
		if alarm.TreatMissingData == "breaching" {
			t.Errorf("%s would go off in a new stack", id)
		}
	}
}
