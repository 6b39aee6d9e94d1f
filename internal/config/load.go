package config

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"lastcall/internal/envconfig"
)

// Load reads the settings from an environment, as os.Environ gives it. An
// empty variable counts as unset. The error names every bad setting.
func Load(environ []string) (Settings, error) {
	var s Settings
	if err := envconfig.Parse(&s, environ, Invalid); err != nil {
		return s, err
	}
	return s, s.validate()
}

// Invalid blames a field of Settings, under both names that users know it by.
func Invalid(field string, err error) error {
	return fmt.Errorf("setting %s (%s): %w", field, envconfig.Variable[Settings](field), err)
}

var clusterName = regexp.MustCompile(`^(\*|[0-9A-Za-z][\w-]*)$`)

const maxClusterName = 100

// maxSeconds is the longest that any hook can wait.
const maxSeconds = 48 * 60 * 60

func (s Settings) validate() error {
	var errs []error
	require := func(ok bool, field, format string, args ...any) {
		if !ok {
			errs = append(errs, Invalid(field, fmt.Errorf(format, args...)))
		}
	}
	require(len(s.ClusterNames) > 0, "ClusterNames", "name the clusters to serve, or give * for all")
	for _, name := range s.ClusterNames {
		require(clusterName.MatchString(name) && len(name) <= maxClusterName, "ClusterNames", "%q is neither an EKS cluster name nor *", name)
	}
	require(len(s.ClusterTags) > 0, "ClusterTags", "give at least one tag key")
	require(len(s.HookNames) > 0, "HookNames", "give at least one name")
	require(s.LogFormatVersion == 1 || s.LogFormatVersion == 2, "LogFormatVersion", "%d is neither 1 nor 2", s.LogFormatVersion)
	require(s.MaxDrainsPerGroup >= 0, "MaxDrainsPerGroup", "give 0 for no limit, not %d", s.MaxDrainsPerGroup)
	require(s.PodTerminationGracePeriod <= maxSeconds, "PodTerminationGracePeriod", "the most is %d", maxSeconds)
	require(s.CompleteLifecycleActionDelaySeconds <= maxSeconds, "CompleteLifecycleActionDelaySeconds", "the most is %d", maxSeconds)
	require(s.ParkAfter >= time.Second, "ParkAfter", "the least is 1s")
	require(s.RebalanceExpiry >= time.Second, "RebalanceExpiry", "the least is 1s")
	return errors.Join(errs...)
}
