package migrate

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"text/template"
)

// An entry is a key as the file gives it.
type entry struct {
	key
	name string // As the report calls it.
	text string // As NTH would see it.
	// remote is set when Kubernetes would fetch the value from another object.
	remote bool
	// placeholder is the name in a value such as ${SLACK_URL}, which a pipeline fills in.
	placeholder string
	// nearest is set for a name that NTH does not have.
	nearest string
}

func (e entry) set() bool { return e.text != "" || e.remote }

// read returns the chart's keys in the table's order and then extraEnv, so
// that of two entries for one variable the later wins, as it does in a pod.
func read(source object) ([]entry, error) {
	values := map[string]any{}
	for name, value := range source {
		values[fmt.Sprint(name)] = value
	}
	copied := listsDefaults(values)
	applyChart(values)
	var entries []entry
	var errs []error
	for _, k := range keys {
		if value, given := values[k.helm]; given && k.helm != "" {
			delete(values, k.helm)
			e, err := newEntry(k, k.helm, value)
			if e.text != "" && k.helm == secretKey {
				e.remote, e.placeholder = true, ""
			}
			if copied && k.implicit != "" && e.text == k.implicit {
				e.needless = "It is the chart's default, in a file that lists them all."
			}
			entries, errs = append(entries, e), append(errs, err)
		}
	}
	extra, err := readExtraEnv(values["extraEnv"])
	delete(values, "extraEnv")
	for _, name := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, unknown("", name, func(k key) string { return k.helm }))
	}
	return append(entries, extra...), errors.Join(append(errs, err)...)
}

// listsDefaults reports whether values began as the chart's own file, or come from
// helm get values --all. A default in those is nobody's choice.
func listsDefaults(values map[string]any) bool {
	_, computed := values["COMPUTED VALUES"]
	_, proxy := values["webhookProxy"]
	_, name := values["nameOverride"]
	_, fullName := values["fullnameOverride"]
	return computed || proxy && name && fullName
}

// applyChart does what the chart's templates do beyond passing a value on.
func applyChart(values map[string]any) {
	truth := func(name string) bool {
		is, _ := template.IsTrue(values[name])
		return is
	}
	// `helm get values` starts with one of these headings.
	delete(values, "USER-SUPPLIED VALUES")
	delete(values, "COMPUTED VALUES")
	// Any text is true to a template, even "false".
	if mode, given := values[modeKey]; given && mode != (fetched{}) && !templated.MatchString(fmt.Sprint(mode)) {
		values[modeKey] = truth(modeKey)
	}
	// Blank, the chart's true gives way to the program's false.
	if value, given := values[lifecycleKey]; given && (value == nil || value == "") {
		values[lifecycleKey] = false
	}
	if truth(configMapName) && !truth(configMapKey) {
		values[configMapName] = nil
	}
}

// placeholder matches ${NAME}, with the default that Flux and envsubst allow.
var placeholder = regexp.MustCompile(`\$\{([A-Za-z_]\w*)(?::?[-=][^{}]*)?\}`)

func newEntry(k key, name string, value any) (entry, error) {
	e := entry{key: k, name: name}
	switch value.(type) {
	case nil:
	case fetched:
		e.remote = true
	case object, []any:
		if k.to != nil {
			return e, fmt.Errorf("%s must be one value, not a list or a map: put it in quotes", name)
		}
		if filled, _ := template.IsTrue(value); filled {
			e.text = "a structure"
		}
	default:
		e.text = fmt.Sprint(value)
		if match := placeholder.FindStringSubmatch(e.text); match != nil && match[0] == e.text {
			e.placeholder = match[1]
		}
	}
	return e, nil
}

func readExtraEnv(value any) ([]entry, error) {
	malformed := errors.New("extraEnv must be a list of items with a name and a value or valueFrom")
	items, ok := value.([]any)
	if filled, _ := template.IsTrue(value); filled && !ok {
		return nil, malformed
	}
	var entries []entry
	var errs []error
	for _, item := range items {
		fields, _ := item.(object)
		name, _ := fields["name"].(string)
		maps.DeleteFunc(fields, func(_, value any) bool { return value == nil })
		if name == "" || len(fields) > 1 && fields["value"] == nil && fields["valueFrom"] == nil {
			return nil, malformed
		}
		i := slices.IndexFunc(keys, func(k key) bool { return k.env == name })
		if i < 0 {
			entries = append(entries, unknown("extraEnv ", name, func(k key) string { return k.env }))
			continue
		}
		e, err := newEntry(keys[i], "extraEnv "+name, fields["value"])
		e.remote = e.remote || fields["valueFrom"] != nil
		entries, errs = append(entries, e), append(errs, err)
	}
	return entries, errors.Join(errs...)
}
