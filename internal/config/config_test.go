package config

import (
	"reflect"
	"strings"
	"testing"
)

func TestSettingsAsPeopleTypeThem(t *testing.T) {
	clean, err := Load([]string{"CLUSTER_NAMES=a,b", "DRY_RUN=true", "TAINT_EFFECT=NoExecute", "REBALANCE_ACTION=cordon", "VOLUME_WAIT=90s"})
	typed, other := Load([]string{"CLUSTER_NAMES= a , b,\r", "DRY_RUN=TRUE ", "TAINT_EFFECT=noexecute", "REBALANCE_ACTION=Cordon", "VOLUME_WAIT=1M 30S", "TAINT_NODE="})
	if err != nil || other != nil || !reflect.DeepEqual(clean, typed) || !typed.TaintNode || typed.RebalanceAction != Cordon {
		t.Errorf("got %+v, %v\nwant %+v, %v", typed, other, clean, err)
	}
}

func TestBadSettingIsNamed(t *testing.T) {
	for setting, want := range map[string]string{
		"CLUSTER_NAMES=":                               "ClusterNames (CLUSTER_NAMES): name the clusters",
		"CLUSTER_NAMES=prod-*":                         `ClusterNames (CLUSTER_NAMES): "prod-*" is neither`,
		"DRY_RUN=yes":                                  `DryRun (DRY_RUN): "yes" is neither true nor false`,
		"VOLUME_WAIT=120":                              `VolumeWait (VOLUME_WAIT): "120" is not a length of time`,
		"SPOT_ACTION=evict":                            "SpotAction (SPOT_ACTION): \"evict\" is not one of ignore, announce, cordon, drain",
		"LOG_FORMAT_VERSION=3":                         "LogFormatVersion (LOG_FORMAT_VERSION)",
		"KUBERNETES_EVENTS_EXTRA_ANNOTATIONS=team":     "KubernetesEventsExtraAnnotations",
		`WEBHOOK_HEADERS={"Authorization":"secret\n"}`: "WebhookHeaders (WEBHOOK_HEADERS)",
	} {
		_, err := Load([]string{"CLUSTER_NAMES=demo", setting})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", setting, err, want)
		}
	}
}
