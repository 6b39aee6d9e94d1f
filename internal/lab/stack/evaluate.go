package stack

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// An evaluator turns expressions into plain values, and collects its errors.
// AWS::NoValue becomes nil.
type evaluator struct {
	template *Template
	in       Input
	values   map[string]string
	err      error
}

func (e *evaluator) fail(format string, args ...any) {
	e.err = errors.Join(e.err, fmt.Errorf(format, args...))
}

func (e *evaluator) eval(x any) any {
	switch x := x.(type) {
	case call:
		return e.call(x)
	case []any:
		list := []any{}
		for _, item := range x {
			if value := e.eval(item); value != nil {
				list = append(list, value)
			}
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for key, item := range x {
			if value := e.eval(item); value != nil {
				object[key] = value
			}
		}
		return object
	}
	return x
}

func (e *evaluator) call(c call) any {
	args, ok := c.argument.([]any)
	if !ok {
		args = []any{c.argument}
	}
	switch n := len(args); {
	case c.name == "!Ref" && n == 1:
		return e.ref(e.text(args[0]))
	case c.name == "!GetAtt" && n == 1:
		id, name, _ := strings.Cut(e.text(args[0]), ".")
		return e.attribute(id, name)
	case c.name == "!Sub" && n == 1:
		return e.substitute(e.text(args[0]), nil)
	case c.name == "!Sub" && n == 2:
		return e.substitute(e.text(args[0]), as[map[string]any](e, args[1]))
	case c.name == "!Join" && n == 2:
		var parts []string
		for _, part := range as[[]any](e, args[1]) {
			parts = append(parts, e.text(part))
		}
		return strings.Join(parts, e.text(args[0]))
	case c.name == "!Split" && n == 2:
		var parts []any
		for part := range strings.SplitSeq(e.text(args[1]), e.text(args[0])) {
			parts = append(parts, part)
		}
		return parts
	case c.name == "!If" && n == 3:
		if e.condition(e.text(args[0])) {
			return e.eval(args[1])
		}
		return e.eval(args[2])
	case c.name == "!Condition" && n == 1:
		return e.condition(e.text(args[0]))
	case c.name == "!Equals" && n == 2:
		return e.text(args[0]) == e.text(args[1])
	case c.name == "!Not" && n == 1:
		return !e.holds(args[0])
	case c.name == "!Or":
		return slices.ContainsFunc(args, e.holds)
	case c.name == "!And":
		return !slices.ContainsFunc(args, func(x any) bool { return !e.holds(x) })
	}
	e.fail("cannot evaluate %s with %d arguments", c.name, len(args))
	return nil
}

func as[T any](e *evaluator, x any) T {
	value, ok := e.eval(x).(T)
	if !ok {
		e.fail("%v is not a %T", x, value)
	}
	return value
}

func (e *evaluator) text(x any) string { return as[string](e, x) }
func (e *evaluator) holds(x any) bool  { return as[bool](e, x) }

func (e *evaluator) marshal(value any) json.RawMessage {
	text, err := json.Marshal(value)
	e.err = errors.Join(e.err, err)
	return text
}

func (e *evaluator) condition(name string) bool {
	x, ok := e.template.Conditions[name]
	if !ok {
		e.fail("there is no condition %s", name)
	}
	return ok && e.holds(x.value)
}

func (e *evaluator) exists(id string) bool {
	r, ok := e.template.Resources[id]
	return ok && (r.Condition == "" || e.condition(r.Condition))
}

func (e *evaluator) assertRules() {
	for _, rule := range e.template.Rules {
		for _, a := range rule.Assertions {
			if !e.holds(a.Assert.value) {
				e.fail("%s", a.Description)
			}
		}
	}
}

var placeholder = regexp.MustCompile(`\$\{[^}]*\}`)

func (e *evaluator) substitute(text string, local map[string]any) string {
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		name := match[2 : len(match)-1]
		if value, ok := local[name]; ok {
			return e.text(value)
		}
		return e.text(e.ref(name))
	})
}

func (e *evaluator) ref(name string) any {
	switch name {
	case "AWS::NoValue":
		return nil
	case "AWS::StackName":
		return e.in.Name
	case "AWS::Partition":
		return e.in.Partition
	case "AWS::Region":
		return e.in.Region
	case "AWS::AccountId":
		return e.in.Account
	}
	if value, ok := e.values[name]; ok {
		return value
	}
	return e.attribute(name, "Ref")
}

// attribute answers Ref and GetAtt for a resource.
func (e *evaluator) attribute(id, attribute string) string {
	if !e.exists(id) {
		e.fail("there is no parameter or resource %s", id)
		return ""
	}
	r := e.template.Resources[id]
	properties, _ := r.Properties.value.(map[string]any)
	name := e.in.Name + "-" + id // CloudFormation would add a random suffix.
	for _, key := range []string{"FunctionName", "LogGroupName", "RoleName", "ManagedPolicyName", "QueueName"} {
		if given, ok := e.eval(properties[key]).(string); ok {
			name = given
		}
	}
	arn := func(service, region, resource string) string {
		return strings.Join([]string{"arn", e.in.Partition, service, region, e.in.Account, resource}, ":")
	}
	switch r.Type + "." + attribute {
	case "AWS::Serverless::Function.Ref", "AWS::Logs::LogGroup.Ref", "AWS::SQS::Queue.QueueName":
		return name
	case "AWS::Serverless::Function.Arn":
		return arn("lambda", e.in.Region, "function:"+name)
	case "AWS::Logs::LogGroup.Arn":
		return arn("logs", e.in.Region, "log-group:"+name+":*")
	case "AWS::IAM::Role.Arn":
		return arn("iam", "", "role/"+name)
	case "AWS::IAM::ManagedPolicy.Ref":
		return arn("iam", "", "policy/"+name)
	case "AWS::SQS::Queue.Arn":
		return arn("sqs", e.in.Region, name)
	case "AWS::SQS::Queue.Ref":
		return fmt.Sprintf("https://sqs.%s.example/%s/%s", e.in.Region, e.in.Account, name)
	}
	e.fail("cannot evaluate %s of %s, which is an %s", attribute, id, r.Type)
	return ""
}
