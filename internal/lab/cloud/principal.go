package cloud

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

// AllowAll is a policy for tests that are not about IAM.
const AllowAll = `{"Statement":{"Effect":"Allow","Action":"*","Resource":"*"}}`

// Principal is a session of an IAM role. Its keys work in one Cloud only.
type Principal struct {
	Role        string // arn:aws:iam::<account>:role/<name>
	Session     string // the assumed-role ARN
	Credentials aws.Credentials
}

type identity struct {
	Principal
	statements []statement
	keys       keys // the condition keys of all its requests
}

// AddPrincipal makes a session of the function, which may do what the JSON
// policy documents allow and nothing else.
func (c *Cloud) AddPrincipal(role string, policies ...[]byte) (Principal, error) {
	return c.addPrincipal(role, c.opts.Function, keys{"lambda:sourcefunctionarn": {c.functionARN(c.opts.Function)}}, policies)
}

// AddNodePrincipal makes the session of an instance's profile, which carries ec2:SourceInstanceARN.
func (c *Cloud) AddNodePrincipal(role, instance string, policies ...[]byte) (Principal, error) {
	return c.addPrincipal(role, instance, keys{"ec2:sourceinstancearn": {c.ARN("ec2", "instance/"+instance)}}, policies)
}

func (c *Cloud) addPrincipal(role, session string, own keys, policies [][]byte) (Principal, error) {
	statements, err := parsePolicies(policies)
	if err != nil {
		return Principal{}, fmt.Errorf("policy of %s: %w", role, err)
	}
	p := Principal{
		Role:        "arn:aws:iam::" + account + ":role/" + role,
		Session:     "arn:aws:sts::" + account + ":assumed-role/" + role + "/" + session,
		Credentials: aws.Credentials{AccessKeyID: "ASIA" + rand.Text()[:16], SecretAccessKey: randomHex(40), SessionToken: rand.Text()},
	}
	defer c.lock()()
	c.principals[p.Credentials.AccessKeyID] = &identity{p, statements, own}
	return p, nil
}

// Env is the environment that points a process's SDK at this Cloud, as p.
func (c *Cloud) Env(p Principal) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + c.URL(),
		"AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + p.Credentials.AccessKeyID,
		"AWS_SECRET_ACCESS_KEY=" + p.Credentials.SecretAccessKey,
		"AWS_SESSION_TOKEN=" + p.Credentials.SessionToken,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Config does the same as Env for clients in this process.
func (c *Cloud) Config(p Principal) aws.Config {
	return aws.Config{
		Region:       region,
		BaseEndpoint: aws.String(c.URL()),
		Credentials:  credentials.StaticCredentialsProvider{Value: p.Credentials},
		HTTPClient:   plainBodies{c.server.Client()},
	}
}

// plainBodies hides the WriteTo of request bodies. The SDK closes a body once
// the answer begins, which on loopback can be before net/http has probed its
// end. WriteTo then fails, and the connection is cut in mid-answer.
type plainBodies struct{ client *http.Client }

func (p plainBodies) Do(req *http.Request) (*http.Response, error) {
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = struct{ io.ReadCloser }{req.Body}
	}
	return p.client.Do(req)
}

const (
	tokenPrefix   = "k8s-aws-v1."
	tokenLife     = 15 * time.Minute
	clusterHeader = "x-k8s-aws-id"
	emptySHA256   = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

// VerifyToken checks an aws-iam-authenticator token as EKS would: its signature,
// the cluster that it was signed for and its age. Whether the principal may
// enter is in [Cluster.Access]. The token's URL is never fetched.
func (c *Cloud) VerifyToken(token, cluster string) (Principal, error) {
	encoded, prefixed := strings.CutPrefix(token, tokenPrefix)
	presigned, err := base64.RawURLEncoding.DecodeString(encoded)
	if !prefixed || err != nil {
		return Principal{}, errors.New("not an aws-iam-authenticator token")
	}
	u, err := url.Parse(string(presigned))
	if err != nil {
		return Principal{}, fmt.Errorf("reading the token: %w", err)
	}
	query := u.Query()
	if query.Get("Action") != "GetCallerIdentity" || !slices.Contains(strings.Split(query.Get("X-Amz-SignedHeaders"), ";"), clusterHeader) {
		return Principal{}, errors.New("the token is not a GetCallerIdentity request that signs " + clusterHeader)
	}
	signed, err := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	if err != nil {
		return Principal{}, fmt.Errorf("reading the token's date: %w", err)
	}
	key, _, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	c.mu.Lock()
	who, expired := c.principals[key], signed.Before(c.tokensExpire)
	c.mu.Unlock()
	switch {
	case who == nil:
		return Principal{}, fmt.Errorf("the token's access key %q is unknown", key)
	case expired || time.Since(signed).Abs() > tokenLife:
		return Principal{}, fmt.Errorf("the token, signed at %s, has expired", signed.Format(time.RFC3339))
	case c.signature(*u, cluster, who.Credentials, signed) != query.Get("X-Amz-Signature"):
		return Principal{}, fmt.Errorf("the token's signature does not match for cluster %q", cluster)
	}
	return who.Principal, nil
}

// signature signs a presigned URL afresh.
func (c *Cloud) signature(u url.URL, cluster string, creds aws.Credentials, at time.Time) string {
	query := u.Query()
	query.Del("X-Amz-Signature")
	u.RawQuery = query.Encode()
	req := &http.Request{Method: http.MethodGet, URL: &u, Header: http.Header{}}
	req.Header.Set(clusterHeader, cluster)
	// Presigning fails only without credentials, and then nothing matches.
	again, _, _ := v4.NewSigner().PresignHTTP(context.Background(), creds, req, emptySHA256, "sts", region, at)
	_, signature, _ := strings.Cut(again, "X-Amz-Signature=")
	return signature
}

// ExpireTokens makes every token signed so far too old. A token's date has no
// fraction, so it waits for the next second, in which fresh ones differ.
func (c *Cloud) ExpireTokens() {
	next := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(next))
	defer c.lock()()
	c.tokensExpire = next
}
