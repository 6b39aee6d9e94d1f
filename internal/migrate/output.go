package migrate

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
)

// Report says what became of each key, and what the commands still need.
func (m *Migration) Report() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "These values run NTH in %s mode.\n", m.Mode)
	for _, verdict := range []Verdict{Needless, Carried, Implicit, Differs} {
		heading := "\n" + string(verdict) + "\n"
		for _, f := range m.Findings {
			if f.Verdict == verdict {
				fmt.Fprintf(w, "%s  %s\t%s\n", heading, f.Key, f.text())
				heading = ""
			}
		}
	}
	var variables []string
	for _, o := range m.overrides {
		if o.variable != "" {
			variables = append(variables, o.variable)
		}
	}
	slices.Sort(variables)
	fmt.Fprintf(w, "\nSet these shell variables, then run the commands: %s\n", strings.Join(variables, ", "))
	w.Flush()
	return text.String()
}

func (f Finding) text() string {
	if f.Parameters == nil {
		return f.Note
	}
	return strings.TrimSpace("As " + strings.Join(f.Parameters, " and ") + ". " + f.Note)
}

// tagging marks the cluster's groups, and then its instances that are in none.
const tagging = `aws autoscaling describe-auto-scaling-groups%[1]s --output text \
  --filters "Name=tag-key,Values=kubernetes.io/cluster/${CLUSTER:?}" \
  --query 'AutoScalingGroups[].[AutoScalingGroupName]' |
while read -r group; do
  aws autoscaling create-or-update-tags%[1]s --tags \
    "ResourceType=auto-scaling-group,ResourceId=$group,Key=aws-node-termination-handler/managed,Value=true,PropagateAtLaunch=true"
done

aws ec2 describe-instances%[1]s --output text \
  --filters "Name=tag-key,Values=kubernetes.io/cluster/${CLUSTER:?}" Name=instance-state-name,Values=pending,running,stopped \
  --query "Reservations[].Instances[] | [?not_null(Tags[?Key=='aws:autoscaling:groupName'].Key | [0], '') == ''].[InstanceId]" |
while read -r instance; do
  aws ec2 create-tags%[1]s --resources "$instance" --tags Key=aws-node-termination-handler/managed,Value=true
done

`

// Commands are for a POSIX shell. Each stops if a variable that it needs is unset.
func (m *Migration) Commands() string {
	var text strings.Builder
	overrides := maps.Clone(m.overrides)
	region := ""
	if o, given := overrides[regionOption]; given {
		region = " --region " + o.value
		if o.variable != "" {
			region = ` --region "${` + o.variable + `:?}"`
		}
		delete(overrides, regionOption)
	}
	if m.Mode == IMDS {
		fmt.Fprintf(&text, tagging, region)
	}
	text.WriteString("sam build && sam deploy" + region + " --parameter-overrides")
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		text.WriteString(" \\\n  " + argument(name, overrides[name]))
	}
	return text.String() + "\n"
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
