package migrate

import (
	_ "embed"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"text/template"
)

// Report says what became of each key, and what the commands still need.
func (m *Migration) Report() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "Read %s, with NTH in %s mode.\n", m.Origin, m.Mode)
	for _, verdict := range []Verdict{Needless, Carried, Differs, Implicit, Unknown, Unread} {
		heading := "\n" + string(verdict) + "\n"
		for _, f := range m.Findings {
			if f.Verdict == verdict {
				fmt.Fprintf(w, "%s  %s\t%s\n", heading, f.Key, f.Note)
				heading = ""
			}
		}
	}
	variables := []string{"CLUSTER"}
	for _, o := range m.overrides {
		if o.variable != "" {
			variables = append(variables, o.variable)
		}
	}
	slices.Sort(variables)
	if region := m.overrides[regionOption]; region.value != "" {
		fmt.Fprintf(w, "\nThe region is %s.", region.value)
	} else if region.variable == "" {
		fmt.Fprint(w, "\nThe values name no region. Set REGION, unless it is your default one.")
	}
	fmt.Fprintf(w, "\nExport these shell variables: %s\n", strings.Join(slices.Compact(variables), ", "))
	fmt.Fprintln(w, "Then save the script as deploy.sh, and run: sh deploy.sh dry-run")
	w.Flush()
	return text.String()
}

//go:embed deploy.sh.tmpl
var scriptText string

var script = template.Must(template.New("deploy.sh").Parse(scriptText))

// Script is for a POSIX shell. It changes nothing if a variable that it needs is unset.
func (m *Migration) Script() (string, error) {
	data := struct {
		IMDS, ModeAssumed bool
		Region            string
		Arguments         []string
	}{IMDS: m.Mode == IMDS, ModeAssumed: m.modeAssumed}
	for _, name := range slices.Sorted(maps.Keys(m.overrides)) {
		switch o := m.overrides[name]; {
		case name != regionOption:
			data.Arguments = append(data.Arguments, argument(name, o))
		case o.variable != "":
			data.Region = "${" + o.variable + ":?}"
		default:
			data.Region = o.value
		}
	}
	var text strings.Builder
	err := script.Execute(&text, data)
	return text.String(), err
}

var (
	plain = regexp.MustCompile(`^[\w./:,=@+-]+$`)
	// SAM takes one backslash away before a space or a quote, and no other.
	samEscaper = strings.NewReplacer(`'`, `\'`, `\"`, `\\"`, `\ `, `\\ `)
	// SAM has no way to spell the first three, and reads the fourth as its other
	// syntax. A terminal would act on the rest.
	unpassable = regexp.MustCompile(`\\'|\\\n|\\$|ParameterKey=|[^\P{Cc}\n\t]`)
)

func passable(value string) bool { return !unpassable.MatchString(value) }

// argument quotes twice: for the parser in sam deploy, and for the shell.
func argument(name string, o override) string {
	switch {
	case o.variable != "":
		return `"` + name + `='${` + o.variable + `:?}'"`
	case plain.MatchString(o.value):
		return name + "=" + o.value
	}
	forSAM := name + "='" + samEscaper.Replace(o.value) + "'"
	return "'" + strings.ReplaceAll(forSAM, "'", `'\''`) + "'"
}
