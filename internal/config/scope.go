package config

import (
	"slices"
	"time"
)

// ServesAll reports whether every cluster of the account and region is served.
func (s Scope) ServesAll() bool { return slices.Contains(s.ClusterNames, "*") }

// Serves reports whether the cluster is one of this stack's.
func (s Scope) Serves(cluster string) bool {
	return s.ServesAll() || slices.Contains(s.ClusterNames, cluster)
}

// CompletionDelay is the pause before a hook is completed.
func (d Drain) CompletionDelay() time.Duration {
	return time.Duration(max(d.CompleteLifecycleActionDelaySeconds, 0)) * time.Second
}
