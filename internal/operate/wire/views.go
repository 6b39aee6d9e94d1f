package wire

import "time"

// Check is the part of the check's answer that the command shows in a table.
type Check struct {
	Outcome  string
	Version  string
	Errors   int
	Warnings int
	Notes    int
	Findings []struct{ Severity, Rule, Cluster, Subject, Problem, Fix, Command string }
	// FindingsLeftOff counts by rule.
	FindingsLeftOff map[string]int
	Clusters        []struct{ Name, Access string }
	ClustersLeftOff int
}

// Plan is the part of a plan that the command shows in a table.
type Plan struct {
	Ref
	Kind, Reason string
	Settings     map[string]struct{ Value, From string }
	Overrides    []struct{ Key, Value, From, Problem string }
	Times        struct{ Deadline time.Time }
	Plan         []struct {
		Pod, Stays, Budget, Blocked, Waits, NotReplaced string
		Tier                                            int `json:"turn"`
		GraceSeconds                                    int
		LastCall                                        time.Time
		ReplaceFirst                                    bool
	}
}

// FinishedMessage is the message of the one log line that sums a drain up.
const FinishedMessage = "drain finished"

// Finished is that line.
type Finished struct {
	Time         time.Time `json:"time"`
	Cluster      string    `json:"cluster"`
	Node         string    `json:"node-name"`
	Instance     string    `json:"instance-id"`
	InstanceType string    `json:"instance-type,omitempty"`
	Zone         string    `json:"zone,omitempty"`
	Lifecycle    string    `json:"lifecycle,omitempty"`
	// Notice is the cause. Lines of the first release have only Kind, in NTH's spelling.
	Notice  string `json:"notice,omitempty"`
	Kind    string `json:"kind"`
	Outcome string `json:"outcome"`
	// Evicted is nil if the node was only marked.
	Evicted    *int       `json:"evicted"`
	Overridden int        `json:"overridden"`
	LeftBehind int        `json:"left-behind"`
	Workloads  []Workload `json:"workloads,omitempty"`
}

// Workload is what one drain did to one workload.
type Workload struct {
	// Workload is namespace/Kind/name.
	Workload   string `json:"workload"`
	Pods       int    `json:"pods"`
	Overridden int    `json:"overridden"`
	LeftBehind int    `json:"left-behind"`
	// DownSeconds is its time with no Ready replica: a lower bound if it was StillDown at the drain's end.
	DownSeconds float64 `json:"down-seconds"`
	StillDown   bool    `json:"still-down"`
}
