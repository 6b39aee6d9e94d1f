// Package stack works out what CloudFormation would make of template.yaml, so
// that the lab runs on the shipped rules, environment and policies. It refuses
// the parameter values that CloudFormation would, and any intrinsic function
// that it does not know.
package stack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Input is what `sam deploy` would be given. Only Parameters has no default.
type Input struct {
	Name       string // lastcall
	Partition  string // aws
	Region     string // us-east-1
	Account    string // 123456789012
	Parameters map[string]string
}

// Stack is a deployed template.
type Stack struct {
	Function  Function
	Rules     []Rule // Only the enabled ones.
	Schedules []Schedule

	RoleARN string
	// RolePolicy and ShimPolicy are IAM policy documents. The first joins all of the role's.
	RolePolicy, ShimPolicy json.RawMessage

	// Resources holds each resource whose condition is true, by logical ID.
	Resources map[string]Resource
	Outputs   map[string]string
}

// Function is the Lambda function's configuration.
type Function struct {
	Name, ARN   string
	Environment map[string]string
	Timeout     time.Duration
	MemoryMB    int
	// MaxRetries and MaxEventAge govern asynchronous invocations.
	MaxRetries    int
	MaxEventAge   time.Duration
	RecursiveLoop string // Allow or Terminate
}

// Rule sends the function the events that match an EventBridge pattern.
type Rule struct {
	Name    string
	Pattern json.RawMessage
}

// Schedule sends the function the same input again and again.
type Schedule struct {
	Every time.Duration
	Input json.RawMessage
}

// Resource has its properties as JSON, in which every number is a string.
type Resource struct {
	Type       string
	Properties json.RawMessage
}

// Load reads the template at path and deploys it.
func Load(path string, in Input) (*Stack, error) {
	t, err := Read(path)
	if err != nil {
		return nil, err
	}
	return t.Deploy(in)
}

// Deploy evaluates the template.
func (t *Template) Deploy(in Input) (*Stack, error) {
	in.Name = cmp.Or(in.Name, "lastcall")
	in.Partition = cmp.Or(in.Partition, "aws")
	in.Region = cmp.Or(in.Region, "us-east-1")
	in.Account = cmp.Or(in.Account, "123456789012")
	values, err := t.values(in.Parameters)
	if err != nil {
		return nil, err
	}
	e := &evaluator{template: t, in: in, values: values}
	e.assertRules()

	s := &Stack{Resources: map[string]Resource{}, Outputs: map[string]string{}}
	for id, r := range t.Resources {
		if e.exists(id) {
			s.Resources[id] = Resource{r.Type, e.marshal(e.eval(r.Properties.value))}
		}
	}
	for name, output := range t.Outputs {
		s.Outputs[name] = e.text(output.Value.value)
	}
	s.RoleARN = e.attribute("Role", "Arn")
	s.Function.ARN = e.attribute("Drainer", "Arn")
	if e.err != nil {
		return nil, e.err
	}
	if err := s.readFunction(); err != nil {
		return nil, fmt.Errorf("reading the function: %w", err)
	}
	if err := s.readPolicies(); err != nil {
		return nil, fmt.Errorf("reading the policies: %w", err)
	}
	return s, nil
}

type event struct {
	Type       string
	Properties struct {
		State, Schedule, Input string
		Pattern                json.RawMessage
	}
}

func (s *Stack) readFunction() error {
	var f struct {
		FunctionName, RecursiveLoop string
		Timeout, MemorySize         int `json:",string"`
		Environment                 struct{ Variables map[string]string }
		EventInvokeConfig           struct {
			MaximumRetryAttempts, MaximumEventAgeInSeconds int `json:",string"`
		}
		Events map[string]event
	}
	if err := json.Unmarshal(s.Resources["Drainer"].Properties, &f); err != nil {
		return err
	}
	s.Function = Function{
		Name:          f.FunctionName,
		ARN:           s.Function.ARN,
		Environment:   f.Environment.Variables,
		Timeout:       time.Duration(f.Timeout) * time.Second,
		MemoryMB:      f.MemorySize,
		MaxRetries:    f.EventInvokeConfig.MaximumRetryAttempts,
		MaxEventAge:   time.Duration(f.EventInvokeConfig.MaximumEventAgeInSeconds) * time.Second,
		RecursiveLoop: cmp.Or(f.RecursiveLoop, "Terminate"),
	}
	for _, name := range slices.Sorted(maps.Keys(f.Events)) {
		if err := s.addEvent(name, f.Events[name]); err != nil {
			return fmt.Errorf("event %s: %w", name, err)
		}
	}
	return nil
}

func (s *Stack) addEvent(name string, e event) error {
	switch p := e.Properties; {
	case p.State == "DISABLED":
	case e.Type == "Schedule":
		every, err := parseRate(p.Schedule)
		if err != nil {
			return err
		}
		s.Schedules = append(s.Schedules, Schedule{every, json.RawMessage(p.Input)})
	case e.Type == "EventBridgeRule":
		// CloudFormation takes a pattern as an object or as the text of one.
		var text string
		if json.Unmarshal(p.Pattern, &text) == nil {
			p.Pattern = json.RawMessage(text)
		}
		if !json.Valid(p.Pattern) {
			return fmt.Errorf("the pattern is not JSON: %s", p.Pattern)
		}
		s.Rules = append(s.Rules, Rule{name, p.Pattern})
	default:
		return fmt.Errorf("unknown type %q", e.Type)
	}
	return nil
}

func parseRate(expression string) (time.Duration, error) {
	count, unit, _ := strings.Cut(strings.TrimPrefix(expression, "rate("), " ")
	n, err := strconv.Atoi(count)
	length := map[string]time.Duration{"minute": time.Minute, "hour": time.Hour}[strings.TrimRight(unit, "s)")]
	if err != nil || length == 0 {
		return 0, fmt.Errorf("%q is not a rate in minutes or hours", expression)
	}
	return time.Duration(n) * length, nil
}

func (s *Stack) readPolicies() error {
	type policy struct{ PolicyDocument json.RawMessage }
	var role struct{ Policies []policy }
	if err := json.Unmarshal(s.Resources["Role"].Properties, &role); err != nil {
		return err
	}
	var statements []json.RawMessage
	for _, p := range role.Policies {
		// A document may be given as text.
		var text string
		if json.Unmarshal(p.PolicyDocument, &text) == nil {
			p.PolicyDocument = []byte(text)
		}
		var document struct{ Statement []json.RawMessage }
		if err := json.Unmarshal(p.PolicyDocument, &document); err != nil {
			return err
		}
		statements = append(statements, document.Statement...)
	}
	var shim policy
	err := json.Unmarshal(s.Resources["ShimPolicy"].Properties, &shim)
	s.ShimPolicy = shim.PolicyDocument
	s.RolePolicy, _ = json.Marshal(map[string]any{"Version": "2012-10-17", "Statement": statements}) // They were JSON a moment ago.
	return err
}

// Environ gives the function's variables in the form of os.Environ.
func (f Function) Environ() []string {
	var environ []string
	for _, name := range slices.Sorted(maps.Keys(f.Environment)) {
		environ = append(environ, name+"="+f.Environment[name])
	}
	return environ
}
