// Package migrate turns the Helm values of aws-node-termination-handler (NTH)
// into the command that deploys Lastcall to behave the same. It accounts for
// every key, or refuses the file. Nothing that it returns, not even an error,
// holds the webhook's URL, proxy or headers.
package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	Implicit Verdict = "NTH's defaults, written out (drop one to get Lastcall's)"
	Needless Verdict = "Not needed"
)

// Finding is one line of the report.
type Finding struct {
	Verdict    Verdict
	Key        string
	Parameters []string
	Note       string
}

// An override takes its value from a shell variable, if it names one.
type override struct{ value, variable string }

// Migration is the outcome for one values file.
type Migration struct {
	Mode      Mode
	Findings  []Finding
	overrides map[string]override
}

// Convert reads a values file. Its error names every key that it refuses.
func Convert(values io.Reader) (*Migration, error) {
	entries, err := read(values)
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
	m := &Migration{Mode: IMDS, overrides: map[string]override{"ClusterNames": {variable: "CLUSTER"}}}
	if i, given := winners[modeVariable]; given {
		if on, _ := boolean(entries[i].text); on == "true" {
			m.Mode = Queue
		}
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
	m.addDefaults()
	if err := errors.Join(append(errs, m.validate())...); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Migration) note(verdict Verdict, key, note string, parameters ...string) {
	m.Findings = append(m.Findings, Finding{verdict, key, parameters, note})
}

func (m *Migration) carry(e entry) error {
	switch {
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
		verdict := Carried
		if differs != "" {
			verdict = Differs
		}
		m.note(verdict, e.name, differs, e.to...)
	}
	return nil
}

func strength(o override) int { return slices.Index([]string{"ignore", "cordon", "drain"}, o.value) }

// maxInline leaves room for the other settings in Lambda's 4 KB of environment.
const maxInline = 2000

// translate gives an entry's value and, if it behaves differently, why.
func translate(e entry) (o override, differs string, err error) {
	switch {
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
	default:
		o = override{e.text, e.variable}
	}
	if o.variable == "" && (len(o.value) > maxInline || !passable(o.value)) {
		err = errors.New("is too long, or has characters that sam deploy cannot pass on")
		if e.helm == "webhookTemplate" {
			err = fmt.Errorf("%w: remove it here, put it in an SSM parameter and set WebhookTemplateFrom", err)
		}
	}
	return o, e.differs, err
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

// addDefaults covers what NTH did without being told.
func (m *Migration) addDefaults() {
	imply := func(key, parameter, value, note string) {
		if _, given := m.overrides[parameter]; !given {
			m.overrides[parameter] = override{value: value}
			m.note(Implicit, key, note, parameter)
		}
	}
	for _, k := range keys {
		if k.implicit != "" {
			imply(k.helm, k.to[0], k.implicit, "")
		}
	}
	imply("budgets", "OverrideBudgets", "false", "Pods that a budget blocks die with the machine, unwarned.")
	if m.Mode == Queue {
		imply("rebalance", rebalanceAction, "drain", "NTH drained if a rule sent it recommendations. If none did, use ignore.")
		m.note(Differs, "tags", "The managed tag also counts on a group, and the value false turns it off.")
	} else {
		imply("rebalance", rebalanceAction, "ignore", "")
		m.note(Differs, "tags", "IMDS mode needed no tag, but Lastcall does. The first commands add it.")
	}
	m.note(Differs, "hooks", "Only hooks that match HookNames are completed. Check your hooks' names.")
	m.note(Differs, "maintenance", "NTH drained at once. Lastcall waits for MaintenanceLead or RetirementLead.")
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
