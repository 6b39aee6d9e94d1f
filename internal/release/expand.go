package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

type object = map[string]any

const function = "Drainer"

// expand reads a template, and does to it what the SAM transform would, but
// for the function's Code. It knows only as much of SAM as template.yaml uses.
func expand(path string) (object, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	var template object
	if err = yaml.Unmarshal(text, &document); err == nil {
		spellOut(&document)
		err = document.Decode(&template)
	}
	if err != nil {
		return nil, fmt.Errorf("parsing %s: %w", path, err)
	}
	delete(template, "Transform")

	resources := template["Resources"].(object)
	resources[function].(object)["Type"] = "AWS::Lambda::Function"
	p := properties(resources[function])
	delete(p, "CodeUri")
	p["TracingConfig"] = object{"Mode": take(p, "Tracing")}

	async := take(p, "EventInvokeConfig").(object)
	async["FunctionName"], async["Qualifier"] = ref(function), "$LATEST"
	delete(async["DestinationConfig"].(object)["OnFailure"].(object), "Type")
	resources[function+"EventInvokeConfig"] = object{"Type": "AWS::Lambda::EventInvokeConfig", "Properties": async}

	for name, event := range take(p, "Events").(object) {
		addRule(resources, function+name, properties(event))
	}
	return template, nil
}

func addRule(resources object, id string, event object) {
	target := object{"Id": id + "LambdaTarget", "Arn": arn(function)}
	rule := object{"Targets": []any{target}}
	for key, value := range event {
		switch key {
		case "Input", "DeadLetterConfig", "RetryPolicy":
			target[key] = value
		case "Pattern":
			rule["EventPattern"] = value
		case "Schedule":
			rule["ScheduleExpression"] = value
		default:
			rule[key] = value
		}
	}
	resources[id] = object{"Type": "AWS::Events::Rule", "Properties": rule}
	resources[id+"Permission"] = object{"Type": "AWS::Lambda::Permission", "Properties": object{
		"Action": "lambda:InvokeFunction", "FunctionName": ref(function), "Principal": "events.amazonaws.com", "SourceArn": arn(id),
	}}
}

// spellOut turns each tag, such as !If, into its long form.
func spellOut(n *yaml.Node) {
	for _, child := range n.Content {
		spellOut(child)
	}
	name, tagged := strings.CutPrefix(n.Tag, "!")
	if !tagged || strings.HasPrefix(name, "!") {
		return
	}
	text := func(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }
	argument := &yaml.Node{Kind: n.Kind, Content: n.Content}
	if id, attribute, _ := strings.Cut(n.Value, "."); name == "GetAtt" {
		argument = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{text(id), text(attribute)}}
	} else if n.Kind == yaml.ScalarNode {
		argument = text(n.Value)
	}
	if !slices.Contains([]string{"Ref", "Condition"}, name) {
		name = "Fn::" + name
	}
	*n = yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{text(name), argument}}
}

func properties(resource any) object { return resource.(object)["Properties"].(object) }
func ref(name string) object         { return object{"Ref": name} }
func arn(id string) object           { return object{"Fn::GetAtt": []any{id, "Arn"}} }

func take(o object, key string) any {
	value := o[key]
	delete(o, key)
	return value
}
