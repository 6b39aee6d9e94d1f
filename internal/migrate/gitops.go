package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// fromManifests finds the one Flux HelmRelease or Argo CD source that installs NTH.
func fromManifests(documents []object) (source, error) {
	var found []source
	kinds := map[string]bool{}
	for _, document := range documents {
		sources, err := releases(document)
		if err != nil {
			return source{}, err
		}
		found, kinds[at[string](document, "kind")] = append(found, sources...), true
	}
	switch {
	case len(found) == 0:
		return source{}, fmt.Errorf("no manifest here is a HelmRelease or an Application of NTH: the kinds are %q. %s", slices.Sorted(maps.Keys(kinds)), askHelm)
	case len(found) > 1:
		return source{}, fmt.Errorf("the file has %d releases of NTH: pass one at a time", len(found))
	case len(found[0].values) == 0 && len(found[0].unread) > 0:
		return source{}, fmt.Errorf("the values are in %s: pass those instead", strings.Join(found[0].unread, " and "))
	}
	return found[0].narrow()
}

// releases returns the releases of NTH in a manifest, or in a list of them.
func releases(manifest any) (found []source, err error) {
	add := func(s source, names ...string) {
		if chartName.MatchString(strings.Join(names, " ")) || isNTH(s.values) || len(sections(s.values, "")) > 0 {
			found = append(found, s)
		}
	}
	name, spec := at[string](manifest, "metadata", "name"), at[object](manifest, "spec")
	switch at[string](manifest, "kind") {
	case "HelmRelease":
		add(fromFlux(spec), name, at[string](spec, "chart", "spec", "chart"), at[string](spec, "chartRef", "name"))
	case "ApplicationSet":
		spec = at[object](spec, "template", "spec")
		fallthrough
	case "Application":
		sources := at[[]any](spec, "sources")
		if len(sources) == 0 {
			sources = []any{spec["source"]}
		}
		for _, item := range sources {
			helm, chart := at[object](item, "helm"), at[string](item, "chart")
			if helm == nil && chart == "" { // Plain manifests, or the repository of value files.
				continue
			}
			s, failed := fromArgo(helm)
			if dir := at[string](item, "path"); chart == "" && dir != "" { // A chart in Git is the user's own.
				s.unread = append(s.unread, fmt.Sprintf("%q", dir+"/values.yaml"))
			}
			add(s, cmp.Or(chart, name+" "+at[string](item, "path")+" "+at[string](item, "repoURL")))
			err = errors.Join(err, failed)
		}
	default:
		for _, item := range at[[]any](manifest, "items") {
			more, failed := releases(item)
			found, err = append(found, more...), errors.Join(err, failed)
		}
	}
	return found, err
}

func fromFlux(spec object) source {
	s := source{values: object{}, origin: "a Flux HelmRelease"}
	maps.Copy(s.values, at[object](spec, "values"))
	for _, from := range at[[]any](spec, "valuesFrom") {
		if path := at[string](from, "targetPath"); path != "" {
			set(s.values, path, fetched{}) // It wins over spec.values.
		} else {
			s.unread = append(s.unread, fmt.Sprintf("%q", at[string](from, "kind")+"/"+at[string](from, "name")))
		}
	}
	for _, file := range at[[]any](spec, "chart", "spec", "valuesFiles") {
		s.unread = append(s.unread, fmt.Sprintf("%q", file))
	}
	return s
}

// fromArgo follows Argo CD: valuesObject replaces values, and parameters win over both.
func fromArgo(helm object) (source, error) {
	s := source{values: object{}, origin: "an Argo CD Application"}
	inline := at[object](helm, "valuesObject")
	if inline == nil {
		documents, err := decode([]byte(at[string](helm, "values")))
		if err != nil {
			return s, fmt.Errorf("in helm.values: %w", err)
		}
		inline = at[object](helm, "values")
		for _, document := range documents {
			maps.Copy(s.values, document)
		}
	}
	maps.Copy(s.values, inline)
	for _, p := range at[[]any](helm, "parameters") {
		value := at[any](p, "value")
		// As with helm --set, these three are not text.
		if typed, ok := map[string]any{"true": true, "false": false, "null": nil}[strings.ToLower(fmt.Sprint(value))]; ok && !at[bool](p, "forceString") {
			value = typed
		}
		set(s.values, at[string](p, "name"), value)
	}
	for _, p := range at[[]any](helm, "fileParameters") {
		set(s.values, at[string](p, "name"), fetched{})
	}
	for _, file := range at[[]any](helm, "valueFiles") {
		s.unread = append(s.unread, fmt.Sprintf("%q", file))
	}
	return s, nil
}

var pathStep = regexp.MustCompile(`\[\d{1,3}\]|(?:\\.|[^.\[])+`)

// set assigns to a path as helm --set spells it, such as extraEnv[0].name.
func set(values object, path string, value any) {
	if steps := pathStep.FindAllString(path, -1); len(steps) > 0 {
		assign(values, steps, value)
	}
}

func assign(parent any, steps []string, value any) any {
	if len(steps) == 0 {
		return value
	}
	if digits, isIndex := strings.CutPrefix(steps[0], "["); isIndex {
		i, _ := strconv.Atoi(strings.TrimSuffix(digits, "]"))
		list, _ := parent.([]any)
		list = append(list, make([]any, max(0, i+1-len(list)))...)
		list[i] = assign(list[i], steps[1:], value)
		return list
	}
	o, _ := parent.(object)
	if o == nil {
		o = object{}
	}
	name := strings.ReplaceAll(steps[0], `\.`, ".")
	o[name] = assign(o[name], steps[1:], value)
	return o
}
