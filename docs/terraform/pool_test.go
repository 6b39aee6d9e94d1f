//go:build extra

// Package terraform_test applies the example to moto, and then runs the
// function's look-ups there: against an AWS that this project did not write.
package terraform_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"net/mail"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"sigs.k8s.io/yaml"

	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/moto"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An account has a copy of the example, and of the modules that it calls.
type account struct {
	*moto.Server
	t *testing.T
}

const example = "docs/terraform/complete"

func newAccount(t *testing.T) account {
	a := account{moto.Start(t), t}
	for _, dir := range []string{"docs/terraform", "functions/drainer/terraform"} {
		a.Copy(lab.Path(dir), dir)
	}
	return a
}

// useCluster points the example at a real API server, since moto's clusters have none.
func (a account) useCluster() (kubectl func(args ...string) string) {
	plane := must(kube.Start(a.t.Context(), kube.Config{Bin: lab.Program("")}))
	a.t.Cleanup(plane.Close)
	kubeconfig := must(plane.Kubeconfig("terraform", "default"))
	a.Write(example+"/lab_override.tf", fmt.Sprintf(`provider "kubernetes" {
		host = %q
		cluster_ca_certificate = %q
		token = null
		config_path = %q
	}`, plane.URL, plane.CA, kubeconfig))
	return func(args ...string) string {
		return a.Run(exec.Command(lab.Program("kubectl"), append(args, "--kubeconfig="+kubeconfig, "--cache-dir="+a.Dir+"/.kube")...))
	}
}

// publish does what a user does first, with the shims already built.
func (a account) publish() (script string) {
	a.AWS("s3 mb s3://shims")
	cmd := exec.Command("make", "-C", "../..", "--assume-old=shims", "upload-shims", "user-data", "BUCKET=shims", "REGION="+moto.Region, "USER_DATA="+a.Dir)
	cmd.Env = a.Env
	a.Run(cmd)
	return filepath.Join(a.Dir, "linux.sh")
}

// apply makes what the example takes as given, and then the example.
func (a account) apply(script string) {
	vpc, subnet, _ := strings.Cut(a.AWS("ec2 describe-subnets --query Subnets[0].[VpcId,SubnetId]"), "\t")
	group := a.AWS("ec2 create-security-group --group-name cluster --description cluster --vpc-id %s --query GroupId", vpc)
	// moto fills in nothing of a cluster's network, but repeats what it is sent.
	cluster := fmt.Sprintf(`{"name":"prod","roleArn":"arn:aws:iam::123456789012:role/eks","resourcesVpcConfig":{"vpcId":%q,"clusterSecurityGroupId":%q}}`, vpc, group)
	req := must(http.NewRequest(http.MethodPost, a.URL+"/clusters", strings.NewReader(cluster)))
	req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=moto/20000101/"+moto.Region+"/eks/aws4_request")
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		a.t.Fatal(err)
	}
	resp.Body.Close()

	a.Write(example+"/terraform.tfvars.json", string(must(json.Marshal(map[string]any{
		"release": moto.Release(a.t), "cluster_name": "prod", "subnet_ids": []string{subnet}, "cpu_target": 60,
		"shim_bucket": "shims", "shim_script": script, "image_id": a.AWS("ec2 describe-images --query Images[0].ImageId"),
	}))))
	a.Init(example)
	a.Run(a.Tofu(example, "plan"))
	a.Apply(example, append(moto.Lacking("module.lastcall"), "module.workers.aws_eks_access_entry.node"))
}

func TestTheFunctionKnowsTheExamplePoolAsItsOwn(t *testing.T) {
	a := newAccount(t)
	kubectl := a.useCluster()
	script := a.publish()
	a.apply(script)
	a.checkRBAC(kubectl)
	if got := a.AWS("iam list-attached-role-policies --role-name prod-spot"); !strings.Contains(got, ":policy/lastcall-shim-") {
		t.Errorf("the nodes' policies:\n%s", got)
	}
	a.checkUserData(string(must(os.ReadFile(script))))

	cfg := aws.Config{Region: moto.Region, BaseEndpoint: &a.URL, Credentials: credentials.NewStaticCredentialsProvider("moto", "moto", "")}
	scope := must(config.Load([]string{"CLUSTER_NAMES=prod"})).Scope
	checkFleet(t, fleet.New(cfg, scope))
	a.checkHooks(hook.New(cfg, scope.HookNames))
}

// checkRBAC wants Terraform and Kustomize to make of rbac.yaml just what kubectl does.
func (a account) checkRBAC(kubectl func(args ...string) string) {
	release := moto.Release(a.t)
	kubectl("diff", "--server-side", "--filename", release+"/rbac.yaml")
	a.Run(a.Tofu(example, "plan", "-detailed-exitcode", "-target=module.rbac"))

	// Kustomize logs a warning first, and puts blank lines into folded text, which CEL ignores.
	objects := func(flag, path string) string {
		_, out, _ := strings.Cut(kubectl("create", "--dry-run=client", "--output=json", flag, path), "{")
		return strings.ReplaceAll(out, `\n\n`, `\n`)
	}
	if got, want := objects("--kustomize", release), objects("--filename", release+"/rbac.yaml"); got != want {
		a.t.Errorf("Kustomize gives\n%s\nand the file has\n%s", got, want)
	}
}

func (a account) checkUserData(script string) {
	data := a.AWS("ec2 describe-launch-template-versions --launch-template-name prod-spot --query LaunchTemplateVersions[0].LaunchTemplateData.UserData")
	parts := multipart.NewReader(must(mail.ReadMessage(base64.NewDecoder(base64.StdEncoding, strings.NewReader(data)))).Body, "PART")
	var node struct {
		Spec struct{ Cluster struct{ Name, CIDR string } }
	}
	if err := yaml.Unmarshal(must(io.ReadAll(must(parts.NextPart()))), &node); err != nil || node.Spec.Cluster.Name != "prod" || node.Spec.Cluster.CIDR == "" {
		a.t.Errorf("nodeadm's part: %+v, %v", node, err)
	}
	if got := string(must(io.ReadAll(must(parts.NextPart())))); got != script {
		a.t.Errorf("the shim's part:\n%s", got)
	}
	uploaded, sums := a.AWS("s3 ls s3://shims/lastcall/"), regexp.MustCompile(`[0-9a-f]{64}`).FindAllString(script, -1)
	if len(sums) != 2 || !strings.Contains(uploaded, " imds-shim-"+sums[0]) || !strings.Contains(uploaded, " imds-shim-"+sums[1]) {
		a.t.Errorf("nodes want %v, and the bucket has:\n%s", sums, uploaded)
	}
}

func checkFleet(t *testing.T, f *fleet.Fleet) {
	ctx := t.Context()
	groups := must(f.Groups(ctx))
	if len(groups) != 1 || !groups[0].Ours() || groups[0].Desired != 2 || len(groups[0].Members) != 2 || groups[0].Deleting || groups[0].WarmPool {
		t.Fatalf("groups: %+v", groups)
	}
	ids := slices.Collect(maps.Keys(groups[0].Members))
	const unknown = "i-0123456789abcdef0"
	if found := must(f.Instances(ctx, append(ids, unknown))); len(found) != 2 {
		t.Errorf("instances: %+v", found)
	}
	for id, member := range groups[0].Members {
		i := must(f.Lookup(ctx, id, ""))
		if !i.Ours() || i.Cluster != "prod" || i.Group != "prod-spot" || i.State != "running" || i.PrivateDNS == "" || i.Zone == "" || member != (fleet.Member{Group: "prod-spot", State: fleet.InService, Weight: 1}) {
			t.Errorf("instance: %+v as %+v", i, member)
		}
		if n, interrupted, err := f.Interruption(ctx, id); interrupted || err != nil {
			t.Errorf("interruption: %+v, %v", n, err)
		}
		if events, err := f.Scheduled(ctx, id, time.Now()); len(events) > 0 || err != nil {
			t.Errorf("scheduled events: %+v, %v", events, err)
		}
		if since, err := f.ActivitySince(ctx, "prod-spot", id); !since.IsZero() || err != nil {
			t.Errorf("activity: %v, %v", since, err)
		}
	}
	if i, err := f.Lookup(ctx, unknown, ""); i.Ours() || err != nil {
		t.Errorf("an unknown instance: %+v, %v", i, err)
	}
	for asked, want := range map[string]string{"prod-spot": "prod-spot", "gone": ""} {
		if g, err := f.Group(ctx, asked, false); g.Name != want || err != nil {
			t.Errorf("group %s: %+v, %v", asked, g, err)
		}
	}
}

func (a account) checkHooks(c *hook.Client) {
	ctx := a.t.Context()
	expectHook := func() {
		hooks := must(c.List(ctx, "prod-spot"))
		if len(hooks) != 1 || !hooks[0].Guards() || hooks[0].Timeout != 5*time.Minute || hooks[0].DefaultResult != "CONTINUE" {
			a.t.Errorf("hooks: %+v", hooks)
		}
	}
	expectHook()
	if must(c.Add(ctx, "prod-spot")) || must(c.Remove(ctx, "prod-spot")) {
		a.t.Error("Terraform's hook was doubled or removed")
	}
	a.AWS("autoscaling delete-lifecycle-hook --auto-scaling-group-name prod-spot --lifecycle-hook-name lastcall")
	if !must(c.Add(ctx, "prod-spot")) {
		a.t.Error("the missing hook was not added")
	}
	expectHook()
}
