package drain

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/retry"
)

const (
	// repeatAfter is kubectl's pause after a refusal. Operators such as Strimzi's
	// move a pod only when their webhook sees its eviction.
	repeatAfter = 5 * time.Second
	// confirmWithin is how long the watch may take to show what the API accepted.
	confirmWithin = 3 * time.Second
	// lastingFailure is when failures count as a block.
	lastingFailure = 30 * time.Second
)

const stillRuns = "the API server answers that it is stopping or gone, but it still runs"

// attempt is the history of one kind of call for one pod.
type attempt struct {
	sent, answered, retryAt time.Time
	inFlight                bool
	// unconfirmed means that the API says the pod is stopping or gone, and the watch does not.
	unconfirmed bool

	failures     int
	failingSince time.Time
	// problem is the last failure in words, and refused whether it was deliberate.
	problem string
	refused bool
}

func (a *attempt) ready(now time.Time) bool {
	return !a.inFlight && !a.unconfirmed && !now.Before(a.retryAt)
}

// believed reports whether the API says that the pod is stopping, and has not been wrong before.
func (a *attempt) believed() bool { return a.unconfirmed && a.problem != stillRuns }

// blocks returns the problem if it was deliberate or has lasted, and otherwise "".
func (a *attempt) blocks(now time.Time) string {
	if a.refused || now.Sub(a.failingSince) >= lastingFailure {
		return a.problem
	}
	return ""
}

// due is when a call that is slow or failing will have passed or become a block.
func (a *attempt) due(now time.Time) time.Time {
	switch {
	case a.blocks(now) != "":
		return time.Time{}
	case a.problem != "":
		return a.failingSince.Add(lastingFailure)
	case a.inFlight || a.unconfirmed:
		return Future(a.sent.Add(cluster.WriteTimeout), now)
	}
	return time.Time{}
}

// wake is when time alone changes the attempt.
func (a *attempt) wake(now time.Time) time.Time {
	if a.unconfirmed {
		return Future(a.answered.Add(confirmWithin), now)
	}
	return Future(a.retryAt, now)
}

// record takes the API server's answer.
func (a *attempt) record(err error, budgets Budgets, now time.Time) {
	a.inFlight, a.answered = false, now
	if a.unconfirmed = err == nil || isGone(err); a.unconfirmed {
		return
	}
	a.fail(explain(err, budgets), isRefusal(err), now)
	if after, _ := apierrors.SuggestsClientDelay(err); isOverload(err) {
		a.retryAt = a.retryAt.Add(seconds(int64(after)))
	}
}

// disprove takes the word of a live watch that the pod still runs. The first
// time, the watch may only be behind.
func (a *attempt) disprove(now time.Time) {
	if a.unconfirmed && now.Sub(a.answered) >= confirmWithin {
		a.unconfirmed = false
		a.fail(stillRuns, a.problem == stillRuns, now)
	}
}

func (a *attempt) fail(problem string, refused bool, now time.Time) {
	a.failures++
	a.problem, a.refused, a.failingSince = problem, refused, cmp.Or(a.failingSince, a.sent)
	if a.retryAt = now.Add(retry.Delay(a.failures)); refused {
		a.failures, a.retryAt = 0, now.Add(repeatAfter)
	}
}

// isGone reports whether the pod has gone, or its name now belongs to another.
func isGone(err error) bool {
	return !cluster.IsAdmission(err) && (apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) ||
		apierrors.IsConflict(err) && strings.Contains(err.Error(), "UID"))
}

func isRefusal(err error) bool {
	return cluster.IsRefusal(err) || isBudgetRefusal(err) || hasSeveralBudgets(err)
}

func isBudgetRefusal(err error) bool {
	return apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)
}

func hasSeveralBudgets(err error) bool {
	return strings.Contains(err.Error(), "more than one PodDisruptionBudget")
}

// isOverload tells the 429 of priority and fairness from a budget's or a webhook's.
func isOverload(err error) bool { return apierrors.IsTooManyRequests(err) && !isRefusal(err) }

// explain words an error for the pod's owner.
func explain(err error, budgets Budgets) string {
	switch {
	case cluster.IsAdmission(err):
		return clip(err.Error())
	case isBudgetRefusal(err) && len(budgets) == 1, hasSeveralBudgets(err) && len(budgets) > 1:
		return budgets.refusal()
	case isBudgetRefusal(err):
		cause, _ := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
		return cause.Message
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return "its namespace is being deleted"
	}
	return "the API server did not accept the call: " + clip(err.Error())
}

// clip bounds another's words, which end up in an annotation of the Node.
func clip(text string) string {
	if runes := []rune(text); len(runes) > 400 {
		return string(runes[:400]) + "..."
	}
	return text
}
