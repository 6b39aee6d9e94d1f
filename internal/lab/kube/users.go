package kube

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	authv1 "k8s.io/api/authentication/v1"
)

const (
	auditLog     = "audit.log"
	auditedGroup = "lab-audited"
	// Unlike system:masters, this group is subject to priority and fairness.
	adminGroup = "lab-admins"
)

// User is who a bearer token stands for.
type User struct {
	Name   string
	Groups []string
}

// An Authenticator says whether it accepts a bearer token, and as whom.
type Authenticator func(token string) (User, bool)

// Trust lets in the tokens that a accepts, until the result is called. The API
// server remembers a good token for ten seconds.
func (cp *ControlPlane) Trust(a Authenticator) (revoke func()) {
	cp.authenticators.Store(&a, nil)
	return func() { cp.authenticators.Delete(&a) }
}

func (cp *ControlPlane) tokenReviews() http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review authv1.TokenReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		for a := range cp.authenticators.Range {
			if user, ok := (*a.(*Authenticator))(review.Spec.Token); ok {
				review.Status.Authenticated = true
				review.Status.User = authv1.UserInfo{Username: user.Name, Groups: append(slices.Clone(user.Groups), auditedGroup)}
				break
			}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}
}

// Kubeconfig writes a file with which a program signs in as a cluster admin of
// this name, and returns its path.
func (cp *ControlPlane) Kubeconfig(user, namespace string) (string, error) {
	token := rand.Text()
	cp.Trust(func(t string) (User, bool) { return User{Name: user, Groups: []string{adminGroup}}, t == token })
	file, err := os.CreateTemp(cp.dir, "*.kubeconfig")
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = fmt.Fprintf(file, kubeconfigFormat, namespace, cp.URL, token)
	return file.Name(), err
}

// Request is a call to the Kubernetes API.
type Request struct {
	Time            time.Time
	Verb            string // as RBAC names it: get, list, watch, create, patch...
	Resource        string // with any subresource, as in pods/eviction; empty for discovery
	Namespace, Name string
	Code            int  // the answer's status; zero if a proxy has given none
	DryRun          bool // its address says dryRun=All
}

// String gives the verb and the resource, as in "create pods/eviction".
func (r Request) String() string { return r.Verb + " " + r.Resource }

// Writes reports whether the request asks for a change.
func (r Request) Writes() bool {
	return !r.DryRun && !slices.Contains([]string{"get", "list", "watch"}, r.Verb)
}

func isDryRun(uri string) bool { return strings.Contains(uri, "dryRun=All") }

// Requests reads from the audit log what the API server has answered to a user
// that came through Trust or Kubeconfig. The server logs a request just after
// its answer, and a watch as it begins.
func (cp *ControlPlane) Requests(user string) ([]Request, error) {
	file, err := os.Open(cp.path(auditLog))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var requests []Request
	mention := []byte(`"username":` + strconv.Quote(user))
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		var e struct {
			Stage, Verb, RequestURI  string
			RequestReceivedTimestamp time.Time
			ObjectRef                struct{ Resource, Subresource, Namespace, Name string }
			ResponseStatus           struct{ Code int }
		}
		// The last line may be half written.
		if !bytes.Contains(lines.Bytes(), mention) || json.Unmarshal(lines.Bytes(), &e) != nil {
			continue
		}
		if e.Verb == "watch" && e.Stage != "ResponseStarted" {
			continue
		}
		ref := e.ObjectRef
		requests = append(requests, Request{
			Time: e.RequestReceivedTimestamp, Verb: e.Verb, Resource: path.Join(ref.Resource, ref.Subresource),
			Namespace: ref.Namespace, Name: ref.Name, Code: e.ResponseStatus.Code, DryRun: isDryRun(e.RequestURI),
		})
	}
	return requests, lines.Err()
}
