package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"lastcall/internal/retry"
)

func TestTheRightsAreThoseOfTheRoles(t *testing.T) {
	text, err := os.ReadFile("../../functions/drainer/rbac.yaml")
	if err != nil {
		t.Fatal(err)
	}
	granted := map[string][]right{}
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		var role rbacv1.ClusterRole
		if err := yaml.Unmarshal([]byte(document), &role); err != nil {
			t.Fatal(err)
		}
		for _, rule := range role.Rules {
			for _, group := range rule.APIGroups {
				for _, resource := range rule.Resources {
					granted[role.Name] = append(granted[role.Name], rights(group, resource, rule.Verbs...)...)
				}
			}
		}
	}
	// Maps are printed in order.
	if got, want := fmt.Sprint(map[string][]right{"lastcall": slices.Concat(drainRights, laterRights), replaceRole: replaceRights}), fmt.Sprint(granted); got != want {
		t.Errorf("the check asks for\n%s\nand rbac.yaml grants\n%s", got, want)
	}
}

func TestACommandIsSafeToPasteWhateverANameContains(t *testing.T) {
	for _, name := range []string{"plain", "", "two words", "$(echo x)", "`echo x`", "a;echo x", `a"b\`, "a&b|c>d", "*", "~", "!!", "#", "{a,b}", "=ls", "é"} {
		line := command("printf", "[%s]", name)
		encoded, _ := json.Marshal(line)
		// From the raw answer a name may arrive with JSON's escapes, but as one inert word.
		escaped, _ := json.Marshal("[" + name + "]")
		for pasted, want := range map[string]string{line: "[" + name + "]", string(encoded[1 : len(encoded)-1]): string(escaped[1 : len(escaped)-1])} {
			shell := exec.Command("sh", "-c", pasted)
			shell.Dir = t.TempDir()
			if out, err := shell.Output(); err != nil || string(out) != want {
				t.Errorf("%s printed %q (%v), want %q", pasted, out, err, want)
			}
		}
	}
	for _, name := range []string{"it's", "two\nlines", "\x1b[2J"} {
		if line := command("printf", name); line != "" {
			t.Errorf("%q got the command %q", name, line)
		}
	}
}

func TestANameCannotAddFieldsToATag(t *testing.T) {
	const name = "a,Key=other"
	var tags []struct{ ResourceID, Key string }
	if err := json.Unmarshal([]byte(tag("managed", "true", name)), &tags); err != nil || len(tags) != 1 || tags[0].ResourceID != name || tags[0].Key != "managed" {
		t.Errorf("got %+v, %v", tags, err)
	}
}

func TestTheAnswerCountsWhatItLeavesOff(t *testing.T) {
	findings := slices.Repeat([]Finding{{Severity: Warning, Rule: "many"}}, 2000)
	findings = append(findings, Finding{Severity: Note, Rule: "aside"}, Finding{Severity: Error, Rule: "rare"})
	slices.SortFunc(findings, Finding.compare)
	clusters := append(slices.Repeat([]Cluster{{Access: signedIn}}, 99), Cluster{Access: unreachable})

	r := summarize(findings, clusters)
	if text, _ := json.Marshal(r); !strings.HasPrefix(string(text), `{"outcome":"failed","version":"dev","errors":1,"warnings":2000,"notes":1,"findings":[{"severity":"error"`) {
		t.Errorf("the answer begins %.120s", text)
	}
	if len(r.Findings) != maxPerRule+2 || r.FindingsLeftOff["many"] != 2000-maxPerRule {
		t.Errorf("%d findings are shown, and these left off: %v", len(r.Findings), r.FindingsLeftOff)
	}
	if len(r.Clusters)+r.ClustersLeftOff != 100 || len(r.Clusters) != maxClusters || r.Clusters[0].Access != unreachable {
		t.Errorf("%d clusters are left off, and these shown: %v", r.ClustersLeftOff, r.Clusters)
	}
	for severity, want := range map[Severity]string{Note: "passed", Warning: "warned"} {
		if got := summarize([]Finding{{Severity: severity}}, nil).Outcome; got != want {
			t.Errorf("a %s makes the outcome %s, want %s", severity, got, want)
		}
	}
}

func TestVerdictsCountEveryNodeInFewLines(t *testing.T) {
	names := map[string][]string{"ours": {"e", "d", "c", "b", "a"}}
	for i := range 100 {
		names[fmt.Sprint("reason ", i)] = []string{"n"}
	}
	all, total := verdicts(names), 0
	for _, v := range all {
		total += v.Count
	}
	if len(all) != maxVerdicts+1 || total != 105 || all[0] != (Verdict{"ours", 5, "a, b, c and 2 more"}) {
		t.Errorf("got %v", all)
	}
}

func TestOnlyFailuresThatMayPassAreTriedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		err   error
		calls int
	}{
		"401":               {apierrors.NewUnauthorized(""), 1},
		"a lost connection": {errors.New("reset"), tries},
		"a busy server":     {retry.After(apierrors.NewTooManyRequests("", 1), time.Second), 6},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			_, _ = retryCall(t.Context(), func() (int, error) {
				if calls++; calls == 6 {
					return 0, nil
				}
				return 0, c.err
			})
			if calls != c.calls {
				t.Errorf("%s: %d calls, want %d", name, calls, c.calls)
			}
		})
	}
}

func TestAFailedQuestionIsAnErrorUnlessTimeRanOut(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	var r run
	r.unchecked(ctx, "prod", "hooks", errors.New("AccessDenied"))
	cancel(errOutOfTime)
	r.unchecked(ctx, "prod", "pods", ctx.Err())
	expect(t, r.findings, "error unchecked, warning out-of-time", "AccessDenied")
}
