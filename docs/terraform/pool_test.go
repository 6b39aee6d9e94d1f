//go:build extra

// Package terraform_test applies the example to moto, and then runs the
// function's look-ups there: against an AWS that this project did not write.
package terraform_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net"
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
)

const region = "eu-west-1"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An account is a moto server, with a copy of the example to apply to it.
type account struct {
	t             *testing.T
	bin, dir, url string
}

func newAccount(t *testing.T) account {
	a := account{t: t, bin: must(filepath.Abs("../../.build/extra/bin")), dir: t.TempDir()}
	if err := os.CopyFS(a.dir, os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	free.Close()
	a.url = "http://" + free.Addr().String()
	moto := a.command("moto_server", "--host", "127.0.0.1", "--port", fmt.Sprint(free.Addr().(*net.TCPAddr).Port))
	if err := moto.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = moto.Process.Kill()
		_ = moto.Wait()
	})
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		resp, err := http.Get(a.url + "/moto-api/")
		if err == nil {
			resp.Body.Close()
			return a
		}
		if time.Since(began) > 2*time.Minute {
			t.Fatal(err)
		}
	}
}

func (a account) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(a.bin, program), args...)
	cmd.Dir = a.dir
	cmd.Env = []string{
		"PATH=" + a.bin + ":" + os.Getenv("PATH"), "HOME=" + a.dir, "AWS_ENDPOINT_URL=" + a.url, "AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=moto", "AWS_SECRET_ACCESS_KEY=moto", "AWS_EC2_METADATA_DISABLED=true", "AWS_DEFAULT_OUTPUT=text",
		"MOTO_IAM_LOAD_MANAGED_POLICIES=true",
	}
	return cmd
}

func (a account) run(cmd *exec.Cmd) string {
	a.t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		a.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (a account) aws(words string, args ...any) string {
	a.t.Helper()
	return a.run(a.command("aws", strings.Fields(fmt.Sprintf(words, args...))...))
}

// publish does what a user does first, with the shims already built.
func (a account) publish() (script string) {
	a.aws("s3 mb s3://shims")
	cmd := exec.Command("make", "-C", "../..", "--assume-old=shims", "upload-shims", "user-data", "BUCKET=shims", "REGION="+region, "USER_DATA="+a.dir)
	cmd.Env = a.command("").Env
	a.run(cmd)
	return filepath.Join(a.dir, "linux.sh")
}

// apply makes what the example takes as given, and then the example.
func (a account) apply(script string) {
	vpc, subnet, _ := strings.Cut(a.aws("ec2 describe-subnets --query Subnets[0].[VpcId,SubnetId]"), "\t")
	group := a.aws("ec2 create-security-group --group-name cluster --description cluster --vpc-id %s --query GroupId", vpc)
	// moto fills in nothing of a cluster's network, but repeats what it is sent.
	cluster := fmt.Sprintf(`{"name":"prod","roleArn":"arn:aws:iam::123456789012:role/eks","resourcesVpcConfig":{"vpcId":%q,"clusterSecurityGroupId":%q}}`, vpc, group)
	req := must(http.NewRequest(http.MethodPost, a.url+"/clusters", strings.NewReader(cluster)))
	req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=moto/20000101/"+region+"/eks/aws4_request")
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		a.t.Fatal(err)
	}
	resp.Body.Close()
	policy := a.aws("iam create-policy --policy-name shim --query Policy.Arn --policy-document %s",
		`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"events:PutEvents","Resource":"*"}]}`)

	variables := []string{
		"-input=false", "-no-color", "-var=name=pool", "-var=cluster_name=prod", `-var=subnet_ids=["` + subnet + `"]`, "-var=cpu_target=60",
		"-var=shim_policy_arn=" + policy, "-var=shim_bucket=shims", "-var=shim_script=" + script,
		"-var=image_id=" + a.aws("ec2 describe-images --query Images[0].ImageId"),
	}
	a.run(a.command("tofu", "init", "-plugin-dir="+a.bin+"/../plugins"))
	a.run(a.command("tofu", append([]string{"plan"}, variables...)...))
	// moto has no access entries, so that one resource is only planned.
	a.run(a.command("tofu", append([]string{"apply", "-auto-approve", "-exclude=aws_eks_access_entry.node"}, variables...)...))
}

func TestTheFunctionKnowsTheExamplePoolAsItsOwn(t *testing.T) {
	a := newAccount(t)
	script := a.publish()
	a.apply(script)
	a.checkUserData(string(must(os.ReadFile(script))))

	cfg := aws.Config{Region: region, BaseEndpoint: &a.url, Credentials: credentials.NewStaticCredentialsProvider("moto", "moto", "")}
	scope := must(config.Load([]string{"CLUSTER_NAMES=prod"})).Scope
	checkFleet(t, fleet.New(cfg, scope))
	a.checkHooks(hook.New(cfg, scope.HookNames))
}

func (a account) checkUserData(script string) {
	data := a.aws("ec2 describe-launch-template-versions --launch-template-name pool --query LaunchTemplateVersions[0].LaunchTemplateData.UserData")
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
	uploaded, sums := a.aws("s3 ls s3://shims/lastcall/"), regexp.MustCompile(`[0-9a-f]{64}`).FindAllString(script, -1)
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
		if !i.Ours() || i.Cluster != "prod" || i.Group != "pool" || i.State != "running" || i.PrivateDNS == "" || i.Zone == "" || member != (fleet.Member{Group: "pool", State: fleet.InService, Weight: 1}) {
			t.Errorf("instance: %+v as %+v", i, member)
		}
		if n, interrupted, err := f.Interruption(ctx, id); interrupted || err != nil {
			t.Errorf("interruption: %+v, %v", n, err)
		}
		if events, err := f.Scheduled(ctx, id, time.Now()); len(events) > 0 || err != nil {
			t.Errorf("scheduled events: %+v, %v", events, err)
		}
		if since, err := f.ActivitySince(ctx, "pool", id); !since.IsZero() || err != nil {
			t.Errorf("activity: %v, %v", since, err)
		}
	}
	if i, err := f.Lookup(ctx, unknown, ""); i.Ours() || err != nil {
		t.Errorf("an unknown instance: %+v, %v", i, err)
	}
	for asked, want := range map[string]string{"pool": "pool", "gone": ""} {
		if g, err := f.Group(ctx, asked, false); g.Name != want || err != nil {
			t.Errorf("group %s: %+v, %v", asked, g, err)
		}
	}
}

func (a account) checkHooks(c *hook.Client) {
	ctx := a.t.Context()
	expectHook := func() {
		hooks := must(c.List(ctx, "pool"))
		if len(hooks) != 1 || !hooks[0].Guards() || hooks[0].Timeout != 5*time.Minute || hooks[0].DefaultResult != "CONTINUE" {
			a.t.Errorf("hooks: %+v", hooks)
		}
	}
	expectHook()
	if must(c.Add(ctx, "pool")) || must(c.Remove(ctx, "pool")) {
		a.t.Error("Terraform's hook was doubled or removed")
	}
	a.aws("autoscaling delete-lifecycle-hook --auto-scaling-group-name pool --lifecycle-hook-name lastcall")
	if !must(c.Add(ctx, "pool")) {
		a.t.Error("the missing hook was not added")
	}
	expectHook()
}
