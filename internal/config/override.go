package config

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"lastcall/internal/envconfig"
)

// Reach is what an override may concern. A field's tag `scope` gives the narrowest.
type Reach string

const (
	// NodeReach is that of a tag on a cluster, a group or an instance.
	NodeReach Reach = "node"
	// PodReach is that of an annotation on a namespace or a pod.
	PodReach Reach = "pod"
)

// Override is one tag or annotation that names a setting.
type Override struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	// From is what carries it, such as "group workers".
	From string `json:"from"`
	// Setting is the parameter that it sets. If it sets none, Problem says why.
	Setting string `json:"setting,omitempty"`
	Problem string `json:"problem,omitempty"`
}

var (
	// EC2 refuses a slash in tag keys that IMDS exposes, and Kubernetes a colon in annotations.
	overrideKey = regexp.MustCompile(`(?i)^\s*lastcall[:/](.*?)\s*$`)
	// notSettings are the tags and annotations that Lastcall itself writes.
	notSettings = []string{"replica-set", "detached-at", "ready-replicas", "detached-from", "interruption-time"}

	withoutSeparators = strings.NewReplacer("-", "", "_", "")
)

// fields holds each setting under its name in lower case.
var fields = sync.OnceValue(func() map[string]reflect.StructField {
	all := map[string]reflect.StructField{}
	for _, f := range reflect.VisibleFields(reflect.TypeFor[Settings]()) {
		if variable := f.Tag.Get("env"); variable != "" && variable != "-" {
			all[strings.ToLower(f.Name)] = f
		}
	}
	return all
})

// With applies the pairs whose keys are such as lastcall/job-wait or lastcall:JobWait,
// and reports on each. One that is misspelt, bad or out of reach changes nothing.
func (s Settings) With(reach Reach, from string, pairs map[string]string) (Settings, []Override) {
	var all []Override
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		m := overrideKey.FindStringSubmatch(key)
		if m == nil || slices.Contains(notSettings, m[1]) {
			continue
		}
		o := Override{Key: fmt.Sprintf("%.128s", key), Value: fmt.Sprintf("%.128s", pairs[key]), From: from}
		f, known := fields()[withoutSeparators.Replace(strings.ToLower(m[1]))]
		switch scope := Reach(f.Tag.Get("scope")); {
		case !known:
			o.Problem = "no setting has that name"
		case scope == "":
			o.Value, o.Problem = "", f.Name+" can be set only on the stack" // It could be a secret.
		case scope == NodeReach && reach == PodReach:
			o.Problem = f.Name + " concerns more than one pod, so only a tag can set it"
		case strings.TrimSpace(o.Value) == "":
			o.Problem = "it has no value"
		default:
			if changed, err := s.withField(f, o.Value); err != nil {
				o.Problem = err.Error()
			} else {
				s, o.Setting = changed, f.Name
			}
		}
		all = append(all, o)
	}
	return s, all
}

// withField parses text as Load would, but into a struct that has only the one field.
func (s Settings) withField(f reflect.StructField, text string) (Settings, error) {
	parsed := reflect.New(reflect.StructOf([]reflect.StructField{f}))
	if err := envconfig.Parse(parsed.Interface(), []string{f.Tag.Get("env") + "=" + text}, Invalid); err != nil {
		return s, err
	}
	reflect.ValueOf(&s).Elem().FieldByIndex(f.Index).Set(parsed.Elem().Field(0))
	return s, s.validate()
}

// InForce is a setting's value, and where it came from.
type InForce struct {
	Value string `json:"value"`
	From  string `json:"from"`
}

// InForce lists each setting that can be overridden, given the overrides that made s.
func (s Settings) InForce(overrides []Override) map[string]InForce {
	all := map[string]InForce{}
	for _, f := range fields() {
		if f.Tag.Get("scope") == "" {
			continue
		}
		from := "stack"
		for _, o := range overrides {
			if o.Setting == f.Name {
				from = o.From
			}
		}
		all[f.Name] = InForce{fmt.Sprint(reflect.ValueOf(s).FieldByIndex(f.Index)), from}
	}
	return all
}
