package cloud

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// keys are a request's condition keys, named in lower case.
type keys map[string][]string

// statement only allows. What the template does not use, such as Deny, is refused.
type statement struct {
	Sid, Effect      string
	Action, Resource oneOrMany[string]
	Condition        map[string]map[string]oneOrMany[string]
}

// oneOrMany is a list, which a policy may write as its only element.
type oneOrMany[T any] []T

func (l *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields() // NotAction and the like must not pass unread
	return d.Decode((*[]T)(l))
}

func parsePolicies(documents [][]byte) ([]statement, error) {
	var all []statement
	for _, text := range documents {
		var document struct{ Statement oneOrMany[statement] }
		if err := json.Unmarshal(text, &document); err != nil {
			return nil, err
		}
		all = append(all, document.Statement...)
	}
	for _, s := range all {
		if s.Effect != "Allow" || len(s.Action) == 0 || len(s.Resource) == 0 {
			return nil, fmt.Errorf("the statement for %v needs the Effect Allow, an Action and a Resource", s.Action)
		}
		for name := range s.Condition {
			if operators[name] == nil {
				return nil, fmt.Errorf("the condition operator %s is not supported", name)
			}
		}
	}
	return all, nil
}

func allows(statements []statement, action, resource string, k keys) bool {
	return slices.ContainsFunc(statements, func(s statement) bool { return s.applies(action, resource, k) })
}

func (s statement) applies(action, resource string, k keys) bool {
	namesAction := func(pattern string) bool { return like(strings.ToLower(pattern), strings.ToLower(action)) }
	namesResource := func(pattern string) bool { return like(pattern, resource) }
	if !slices.ContainsFunc(s.Action, namesAction) || !slices.ContainsFunc(k.resolve(s.Resource), namesResource) {
		return false
	}
	for name, conditions := range s.Condition {
		for key, wanted := range conditions {
			if !operators[name](k[strings.ToLower(key)], k.resolve(wanted)) {
				return false
			}
		}
	}
	return true
}

// operators test a key's values in a request against those in a condition.
var operators = map[string]func(got, wanted []string) bool{
	"Null": func(got, wanted []string) bool {
		return slices.Contains(wanted, strconv.FormatBool(len(got) == 0))
	},
	"StringEquals": func(got, wanted []string) bool {
		return slices.ContainsFunc(got, func(value string) bool { return slices.Contains(wanted, value) })
	},
	"ForAllValues:StringEquals": func(got, wanted []string) bool {
		return !slices.ContainsFunc(got, func(value string) bool { return !slices.Contains(wanted, value) })
	},
	// A negated operator is true of a request that lacks the key. No key that this one tests has several values.
	"StringNotEqualsIgnoreCase": func(got, wanted []string) bool {
		return len(got) == 0 || !slices.ContainsFunc(wanted, func(value string) bool { return strings.EqualFold(value, got[0]) })
	},
}

var policyVariable = regexp.MustCompile(`\$\{[^}]+\}`)

// resolve fills in policy variables, and drops a text with one that the request lacks.
func (k keys) resolve(texts []string) (resolved []string) {
	for _, text := range texts {
		known := true
		text = policyVariable.ReplaceAllStringFunc(text, func(variable string) string {
			values := k[strings.ToLower(variable[2:len(variable)-1])]
			known = known && len(values) == 1
			return strings.Join(values, "")
		})
		if known {
			resolved = append(resolved, text)
		}
	}
	return resolved
}

// like matches with the wildcards * and ?, as IAM and EC2's filters do.
func like(pattern, s string) bool {
	for ; pattern != ""; pattern, s = pattern[1:], s[1:] {
		if pattern[0] == '*' {
			for skip := range len(s) + 1 {
				if like(pattern[1:], s[skip:]) {
					return true
				}
			}
			return false
		}
		if s == "" || pattern[0] != '?' && pattern[0] != s[0] {
			return false
		}
	}
	return s == ""
}
