// Package migrate turns the Helm values of aws-node-termination-handler (NTH)
// into a script that deploys Lastcall and cuts a cluster over. It carries over
// what the user set, and reports on every key. Nothing that it returns, not even
// an error, holds the webhook's URL, proxy or headers.
package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"lastcall/internal/config"
	"lastcall/internal/envconfig"
	"lastcall/internal/webhook"
)

// Verdict says what became of a key. It is the heading in the report.
type Verdict string

const (
	Carried  Verdict = "Carried over"
	Differs  Verdict = "Behaves differently"
	Implicit Verdict = "What will change"
	Unknown  Verdict = "Had no effect in NTH"
	Unread   Verdict = "Not read"
	Needless Verdict = "Not needed"
)

// Finding is one line of the report.
type Finding struct {
	Verdict   Verdict
	Key, Note string
}

// An override takes its value from a shell variable, if it names one.
type override struct{ value, variable string }

// Migration is the outcome for one values file.
type Migration struct {
	Mode      Mode
	Origin    string // What held the values.
	Findings  []Finding
	overrides map[string]override
	// modeAssumed means that values which were not read could turn queue mode on.
	modeAssumed bool
}

// Convert reads a file that holds NTH's values. Its error names every key that it refuses.
func Convert(file io.Reader) (*Migration, error) {
	source, err := open(file)
	if err != nil {
		return nil, err
	}
	entries, err := read(source.values)
	if err != nil {
		return nil, err
	}
	winners := map[string]int{} // By variable.
	for i, e := range entries {
		// The chart leaves out a blank key, while a blank extraEnv item unsets.
		if e.env != "" && (e.set() || e.name != e.helm) {
			winners[e.env] = i
		}
	}
	m := &Migration{Mode: IMDS, Origin: source.origin, overrides: map[string]override{}}
	for _, name := range source.unread {
		m.note(Unread, name, "It holds further values. Merge them into this file, and convert it again.")
	}
	if err := m.takeMode(entries, winners, source.unread); err != nil {
		return nil, err
	}
	var errs []error
	for i, e := range entries {
		if j, superseded := winners[e.supersededBy]; superseded && entries[j].set() {
			e.needless = entries[j].name + " wins."
		} else if j, given := winners[e.env]; given && j != i {
			e.needless = entries[j].name + " wins."
		}
		if err := m.carry(e); err != nil {
			errs = append(errs, fmt.Errorf("%s %w", e.name, err))
		}
	}
	if i, given := winners[queueVariable]; given && m.Mode == Queue {
		m.takeRegion(entries[i])
	}
	m.noteChanges()
	if err := errors.Join(append(errs, m.validate())...); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Migration) note(verdict Verdict, key, note string) {
	m.Findings = append(m.Findings, Finding{verdict, key, note})
}

// takeMode refuses to guess, since the mode decides which nodes the script tags.
func (m *Migration) takeMode(entries []entry, winners map[string]int, unread []string) error {
	i, given := winners[modeVariable]
	_, hasQueue := winners[queueVariable]
	switch {
	case !given && len(unread) > 0 && hasQueue:
		return fmt.Errorf("there is a queue, but %s is not set here: merge in the values of %s", modeKey, strings.Join(unread, " and "))
	case !given:
		m.modeAssumed = len(unread) > 0
	case entries[i].remote || templated.MatchString(entries[i].text):
		return fmt.Errorf("%s decides which nodes are drained, and its value is not in the file: write true or false", entries[i].name)
	default:
		if on, _ := boolean(entries[i].text); on == "true" {
			m.Mode = Queue
		}
	}
	return nil
}

// takeRegion does as NTH, which without awsRegion runs in its queue's region.
func (m *Migration) takeRegion(queue entry) {
	_, given := m.overrides[regionOption]
	if match := queueRegion.FindStringSubmatch(queue.text); match != nil && !given {
		m.overrides[regionOption] = override{value: match[1] + match[2]}
	}
}

func (m *Migration) carry(e entry) error {
	switch {
	case e.nearest != "":
		m.note(Unknown, e.name, "It is left out. The nearest known name is "+e.nearest+".")
	case e.only != "" && e.only != m.Mode:
		m.note(Needless, e.name, fmt.Sprintf("It matters only in %s mode.", e.only))
	case e.needless != "":
		m.note(Needless, e.name, e.needless)
	case !e.set():
		m.note(Needless, e.name, "It is blank.")
	case e.to == nil:
		m.note(Differs, e.name, e.differs)
	default:
		o, differs, err := translate(e)
		if err != nil {
			return err
		}
		for _, name := range e.to {
			// Two switches share RebalanceAction, and the stronger one counts.
			if name != rebalanceAction || strength(o) >= strength(m.overrides[name]) {
				m.overrides[name] = o
			}
		}
		if e.implicit != "" && o.value == e.implicit {
			differs = "This is NTH's default. Without it: " + e.change
		}
		verdict := Carried
		if differs != "" {
			verdict = Differs
		}
		m.note(verdict, e.name, strings.TrimSpace("As "+strings.Join(e.to, " and ")+". "+differs))
	}
	return nil
}

func strength(o override) int { return slices.Index([]string{"ignore", "cordon", "drain"}, o.value) }

// maxInline leaves room for the other settings in Lambda's 4 KB of environment.
const maxInline = 2000

// templated matches a secret that a pipeline completes: envsubst, Terraform, a
// template or Argo CD's Vault plugin. It cannot be checked here.
var templated = regexp.MustCompile(`\$\{|^\$\w|\{\{|<path:|^ref\+|^ENC\[`)

// credential matches a field of a webhook's message such as PagerDuty's routing_key.
var credential = regexp.MustCompile(`(?i)(key|token|secret|password|authorization)\\?["']?\s*[:=]`)

// translate gives an entry's value and, if it behaves differently, why.
func translate(e entry) (o override, differs string, err error) {
	differs = e.differs
	switch {
	case (e.remote || e.placeholder != "") && strings.HasSuffix(e.to[0], "Action"):
		variable := envconfig.Variable[config.Settings](e.to[0])
		return override{variable: variable}, "Set " + variable + " to ignore, announce, cordon or drain.", nil
	case e.placeholder != "":
		return override{variable: e.placeholder}, differs, nil
	case e.variable != "" && templated.MatchString(e.text):
		o.variable = e.variable
	case e.remote:
		differs = "Its value is in the cluster, so give it by hand."
		if e.helm == secretKey {
			differs = e.differs
		}
		return override{variable: cmp.Or(e.variable, e.env)}, differs, nil
	case e.parse != nil:
		o.value, err = e.parse(e.text)
	case e.helm == "webhookHeaders" && onlyContentType(e.text):
		o.value = e.text
	case e.helm == "webhookTemplate" && credential.MatchString(e.text):
		o = override{e.text, e.env}
	case e.helm != "webhookTemplate" && templated.MatchString(e.text):
		o.variable = envconfig.Variable[config.Settings](e.to[0])
		differs = strings.TrimSpace(differs + " A pipeline fills it in, so give its value in " + o.variable + ".")
	default:
		o = override{e.text, e.variable}
		if match := placeholder.FindString(e.text); match != "" {
			differs = strings.TrimSpace(fmt.Sprintf("%s It keeps %q as text: fill that in.", differs, match))
		}
	}
	if o.variable == "" && (len(o.value) > maxInline || !passable(o.value)) {
		err = errors.New("is too long, or has characters that sam deploy cannot pass on")
		if e.helm == "webhookTemplate" {
			err = fmt.Errorf("%w: remove it here, put it in an SSM parameter and set WebhookTemplateFrom", err)
		}
	}
	return o, differs, err
}

// Any other header may hold a token.
func onlyContentType(text string) bool {
	var headers map[string]string
	if json.Unmarshal([]byte(text), &headers) != nil {
		return false
	}
	for name := range headers {
		if !strings.EqualFold(name, "Content-Type") {
			return false
		}
	}
	return true
}

// noteChanges says where Lastcall's defaults differ from what NTH did without being told.
func (m *Migration) noteChanges() {
	unset := func(parameter, nth, change string) {
		if _, given := m.overrides[parameter]; !given {
			m.note(Implicit, parameter, fmt.Sprintf("%s NTH's way is %s=%s.", change, parameter, nth))
		}
	}
	unset("OverrideBudgets", "false", "A pod that a budget still blocks is stopped gracefully just before its machine ends.")
	for _, k := range keys {
		if k.implicit != "" {
			unset(k.to[0], k.implicit, k.change)
		}
	}
	if m.Mode == Queue {
		unset(rebalanceAction, "drain", "A rebalance recommendation is only announced. NTH drained if a rule sent it one.")
		m.note(Implicit, "tags", "The managed tag also counts on a group, and the value false turns it off.")
	} else {
		unset(rebalanceAction, "ignore", "A rebalance recommendation is announced.")
		m.note(Implicit, "tags", "IMDS mode needed no tag, but Lastcall does. The script adds it to all of the cluster's nodes.")
	}
	m.note(Implicit, "Karpenter", "Lastcall never drains its nodes. If you have any, turn on Karpenter's own interruption handling first.")
	m.note(Implicit, "ReplaceFirst", "A Deployment that would go down gets its new pod first. NTH's way is ReplaceFirst=false.")
	m.note(Implicit, "hooks", "Only hooks that match HookNames are completed. Check your hooks' names.")
	m.note(Implicit, "maintenance", "NTH drained at once. Lastcall waits for MaintenanceLead or RetirementLead.")
}

// validate starts the function's own checks on the result.
func (m *Migration) validate() error {
	// These stand in for values that the file does not hold.
	environ := []string{"CLUSTER_NAMES=*", "WEBHOOK_URL=https://example.com"}
	for name, o := range m.overrides {
		if variable := envconfig.Variable[config.Settings](name); variable != "" && o.value != "" && o.variable != templateARN {
			environ = append(environ, variable+"="+o.value)
		}
	}
	settings, err := config.Load(environ)
	if err == nil {
		_, err = webhook.New(settings.Webhook, aws.Config{})
	}
	if err != nil {
		return fmt.Errorf("the function would not start: %w", err)
	}
	return nil
}
