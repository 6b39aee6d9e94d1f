package migrate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2" // Helm's parser, which reads YAML 1.1.
)

// maxSize is the most that Helm can keep of a release, which is one Secret.
const maxSize = 1 << 20

const askHelm = "To get the values, run: helm -n kube-system get values aws-node-termination-handler -o yaml"

type object = map[any]any

// A source is the chart's values, taken out of whatever holds them.
type source struct {
	values object
	origin string   // Such as "a Flux HelmRelease".
	unread []string // Further values, to which the file only points.
}

// fetched stands for a value that Flux takes from a Secret or a ConfigMap.
type fetched struct{}

var (
	terraform = regexp.MustCompile(`(?m)^\x{FEFF}?\s*(resource\s+"?helm_release|module\s+"[^"]*"\s*\{|set\s*(=\s*\[|\{))`)
	chartName = regexp.MustCompile(`(?i)termination.?handler`)
)

// open finds NTH's values in a values file, a parent chart's, or manifests.
func open(r io.Reader) (source, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	switch {
	case err != nil:
		return source{}, err
	case len(text) > maxSize:
		return source{}, errors.New("the file is over 1 MiB")
	case len(bytes.TrimSpace(text)) == 0:
		return source{}, errors.New("the file is empty: if NTH really runs on its defaults, write {} in it")
	case terraform.Match(text):
		return source{}, errors.New("this is Terraform, whose values are known only once it is applied. " + askHelm)
	}
	documents, err := decode(text)
	switch {
	case err != nil:
		return source{}, err
	case slices.ContainsFunc(documents, isKOps):
		return source{}, errors.New("this is a kOps cluster spec, and Lastcall serves only EKS. " +
			"For an EKS cluster, copy the keys under spec.nodeTerminationHandler into a values file")
	case slices.ContainsFunc(documents, func(d object) bool { return d["kind"] != nil && d["apiVersion"] != nil }):
		return fromManifests(documents)
	case len(documents) > 1:
		return source{}, errors.New("the file has several YAML documents, which versions of Helm read differently: make them one")
	case len(documents) == 0:
		documents = []object{{}}
	}
	return source{values: documents[0], origin: "a values file"}.narrow()
}

// decode returns the documents that are not empty.
func decode(text []byte) (documents []object, _ error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, unreadable(text, err)
		}
		if o, ok := document.(object); len(o) > 0 {
			documents = append(documents, o)
		} else if !ok && document != nil {
			return nil, errors.New(`the file is not made of "key: value" lines. ` + askHelm)
		}
	}
}

// unreadable explains the parser's error, less what it quotes of the file,
// which may be a secret.
func unreadable(text []byte, err error) error {
	reason, _, _ := strings.Cut(strings.NewReplacer("map[", "`", "[]", "`").Replace(err.Error()), "`")
	for _, slip := range [][2]string{{"\n\t", "a tab as indentation"}, {"\u00a0", "a no-break space"}, {"```", "a Markdown fence"}} {
		if bytes.Contains(text, []byte(slip[0])) {
			reason += "; it has " + slip[1]
		}
	}
	return fmt.Errorf("the file is not YAML that Helm could read: %s", reason)
}

// at follows a path of keys. It gives the zero value where there is no T.
func at[T any](value any, path ...string) T {
	for _, name := range path {
		o, _ := value.(object)
		value = o[name]
	}
	found, _ := value.(T)
	return found
}

func isKOps(document object) bool {
	return strings.HasPrefix(at[string](document, "apiVersion"), "kops") || at[object](document, "spec", "nodeTerminationHandler") != nil
}

// isNTH reports whether values have a key that other charts are unlikely to have.
func isNTH(values object) bool {
	return slices.ContainsFunc(keys, func(k key) bool {
		_, given := values[k.helm]
		return given && (strings.Contains(k.helm, "Draining") || slices.Contains([]string{"queueURL", "taintNode", "cordonOnly"}, k.helm))
	})
}

func isChartKey(name any) bool {
	return slices.ContainsFunc(keys, func(k key) bool { return k.helm == name })
}

// sections returns the parts of a parent chart's values that are NTH's, by path.
func sections(values object, prefix string) map[string]object {
	found := map[string]object{}
	for name, value := range values {
		child, ok := value.(object)
		path := prefix + fmt.Sprint(name)
		if !ok || isChartKey(name) {
			continue
		}
		if deeper := sections(child, path+"."); len(deeper) > 0 && !isNTH(child) {
			maps.Copy(found, deeper)
		} else if isNTH(child) || chartName.MatchString(fmt.Sprint(name)) || name == "nth" {
			found[path] = child
		}
	}
	return found
}

// listsRelease reports whether a list that is none of the chart's has an item that names the chart.
func listsRelease(values object) bool {
	for name, value := range values {
		_, isList := value.([]any)
		if isList && name != "extraEnv" && !isChartKey(name) && chartName.MatchString(fmt.Sprint(value)) {
			return true
		}
	}
	return false
}

// narrow takes NTH's section, if the values are a parent chart's.
func (s source) narrow() (source, error) {
	found := sections(s.values, "")
	paths := slices.Sorted(maps.Keys(found))
	switch named := slices.IndexFunc(paths, chartName.MatchString); {
	case isNTH(s.values) && named >= 0:
		return s, fmt.Errorf("both the top level and the section %q have NTH's keys: pass only the part that NTH reads. %s", paths[named], askHelm)
	case !isNTH(s.values) && len(found) == 0 && listsRelease(s.values):
		return s, errors.New("this lists releases, as a helmfile or a kustomization does. " + askHelm)
	case isNTH(s.values) || len(found) == 0:
		return s, nil
	case len(paths) > 1:
		return s, fmt.Errorf("the sections %q all look like NTH's: pass one at a time", paths)
	}
	s.values, s.origin = found[paths[0]], fmt.Sprintf("the section %q of %s", paths[0], s.origin)
	return s, nil
}
