package stack

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Template is template.yaml as it is written.
type Template struct {
	Parameters map[string]Parameter  `yaml:"Parameters"`
	Conditions map[string]expression `yaml:"Conditions"`
	Rules      map[string]struct {
		Assertions []struct {
			Assert      expression `yaml:"Assert"`
			Description string     `yaml:"AssertDescription"`
		} `yaml:"Assertions"`
	} `yaml:"Rules"`
	Resources map[string]struct {
		Type       string     `yaml:"Type"`
		Condition  string     `yaml:"Condition"`
		DependsOn  []string   `yaml:"DependsOn"`
		Properties expression `yaml:"Properties"`
	} `yaml:"Resources"`
	Outputs map[string]struct {
		Value expression `yaml:"Value"`
	} `yaml:"Outputs"`
}

// Parameter is required if it has no Default.
type Parameter struct {
	Type           string   `yaml:"Type"`
	Default        *string  `yaml:"Default"`
	NoEcho         bool     `yaml:"NoEcho"`
	AllowedValues  []string `yaml:"AllowedValues"`
	AllowedPattern string   `yaml:"AllowedPattern"`
	MinValue       *float64 `yaml:"MinValue"`
	MaxValue       *float64 `yaml:"MaxValue"`
}

// Read parses the template at path.
func Read(path string) (*Template, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var t Template
	if err := yaml.Unmarshal(text, &t); err != nil {
		return nil, fmt.Errorf("parsing %s: %w", path, err)
	}
	return &t, nil
}

// values gives every parameter its override or its default.
func (t *Template) values(overrides map[string]string) (map[string]string, error) {
	var errs []error
	for name := range overrides {
		if _, ok := t.Parameters[name]; !ok {
			errs = append(errs, fmt.Errorf("the template has no parameter %s", name))
		}
	}
	values := map[string]string{}
	for name, p := range t.Parameters {
		value, given := overrides[name]
		if !given && p.Default == nil {
			errs = append(errs, fmt.Errorf("parameter %s must have a value", name))
			continue
		}
		if !given {
			value = *p.Default
		}
		if err := p.check(value); err != nil {
			errs = append(errs, fmt.Errorf("parameter %s: %w", name, err))
		}
		values[name] = value
	}
	return values, errors.Join(errs...)
}

func (p Parameter) check(value string) error {
	if p.AllowedValues != nil && !slices.Contains(p.AllowedValues, value) {
		return fmt.Errorf("%q is not one of %s", value, strings.Join(p.AllowedValues, ", "))
	}
	if p.AllowedPattern != "" {
		ok, err := regexp.MatchString("^(?:"+p.AllowedPattern+")$", value)
		if !ok {
			return errors.Join(fmt.Errorf("%q does not match %s", value, p.AllowedPattern), err)
		}
	}
	if p.Type == "Number" {
		n, err := strconv.ParseFloat(value, 64)
		if err != nil || p.MinValue != nil && n < *p.MinValue || p.MaxValue != nil && n > *p.MaxValue {
			return fmt.Errorf("%q is not a number within its limits", value)
		}
	}
	return nil
}

// An expression is a string, a bool, a call, or a []any or map[string]any of them.
type expression struct{ value any }

// A call is an intrinsic function, which the template writes as a tag: !Ref.
type call struct {
	name     string
	argument any
}

func (x *expression) UnmarshalYAML(n *yaml.Node) error {
	x.value = parse(n)
	return nil
}

func parse(n *yaml.Node) any {
	var value any = n.Value
	switch n.Kind {
	case yaml.SequenceNode:
		list := []any{}
		for _, item := range n.Content {
			list = append(list, parse(item))
		}
		value = list
	case yaml.MappingNode:
		object := map[string]any{}
		for pair := range slices.Chunk(n.Content, 2) {
			object[pair[0].Value] = parse(pair[1])
		}
		value = object
	}
	if n.Tag == "!!bool" {
		return n.Value == "true"
	}
	if strings.HasPrefix(n.Tag, "!!") {
		return value
	}
	return call{n.Tag, value}
}
