package cloud_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	eventtypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"sigs.k8s.io/aws-iam-authenticator/pkg/token"

	"lastcall/internal/lab/cloud"
)

func TestTheSmallerServicesAnswerTheSDK(t *testing.T) {
	f, ctx := start(t), t.Context()
	f.AddCluster(cloud.Cluster{Name: "prod", Endpoint: "https://127.0.0.1:6443", CA: []byte("pem")})
	clusters := eks.NewFromConfig(f.cfg)
	k := must(clusters.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: new("prod")})).Cluster
	f.expect("ACTIVE https://127.0.0.1:6443 cGVt [prod]", k.Status, *k.Endpoint, *k.CertificateAuthority.Data, must(clusters.ListClusters(ctx, nil)).Clusters)
	f.expectError("ResourceNotFoundException: No cluster found", failure(clusters.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: new("gone")})))

	functions := lambda.NewFromConfig(f.cfg)
	f.SetConcurrency(cloud.Concurrency{Account: 10, Reserved: new(3)})
	f.expect("10 3", must(functions.GetAccountSettings(ctx, nil)).AccountLimit.ConcurrentExecutions,
		*must(functions.GetFunctionConcurrency(ctx, &lambda.GetFunctionConcurrencyInput{FunctionName: new("lastcall")})).ReservedConcurrentExecutions)
	out := must(functions.Invoke(ctx, &lambda.InvokeInput{FunctionName: new("lastcall"), InvocationType: "Event", Payload: []byte(`{"a":1}`)},
		lambda.WithAPIOptions(smithyhttp.SetHeaderValue("X-Amzn-Trace-Id", "Root=1"))))
	in := receive(t, f.invoked)
	f.expect(`202 {"a":1} Root=1`, out.StatusCode, string(in.Payload), in.Trace)

	parameter := must(ssm.NewFromConfig(f.cfg).GetParameter(ctx, &ssm.GetParameterInput{Name: new(f.PutParameter("/a/b", "one")), WithDecryption: new(true)}))
	f.expect("one", *parameter.Parameter.Value)
}

func TestAPolicyAllowsOnlyWhatItNames(t *testing.T) {
	f, ctx := start(t), t.Context()
	cfg := f.as(must(f.AddPrincipal("narrow", []byte(`{"Statement":[{"Effect":"Allow","Action":"autoscaling:Delete*",
		"Resource":"arn:aws:autoscaling:*:autoScalingGroupName/*","Condition":{"StringEquals":{"aws:ResourceTag/managed":"true"}}}]}`))))
	for managed, want := range map[string]string{"true": "", "false": "AccessDenied: User: arn:aws:sts::123456789012:assumed-role/narrow/"} {
		f.AddGroup(cloud.Group{Name: managed, Tags: map[string]string{"managed": managed}, Hooks: []cloud.Hook{{Name: "h"}}})
		f.expectError(want, failure(autoscaling.NewFromConfig(cfg).DeleteLifecycleHook(ctx, &autoscaling.DeleteLifecycleHookInput{AutoScalingGroupName: &managed, LifecycleHookName: new("h")})))
	}
	f.expect("0 1", len(f.Group("true").Hooks), len(f.Group("false").Hooks))
	f.expectError("UnauthorizedOperation", failure(ec2.NewFromConfig(cfg).DescribeInstances(ctx, nil)))
	f.expectError("AccessDeniedException", failure(eks.NewFromConfig(cfg).ListClusters(ctx, nil)))
	f.expect("true", f.Calls("eks:ListClusters")[0].Denied)
	f.expectError("AuthFailure", failure(ec2.NewFromConfig(f.as(cloud.Principal{Credentials: aws.Credentials{AccessKeyID: "ASIAUNKNOWN", SecretAccessKey: "x"}})).DescribeInstances(ctx, nil)))
	f.expectError("policy of r", failure(f.AddPrincipal("r", []byte(`{"Statement":{"Effect":"Allow","Action":"*","Resource":"*","NotAction":"a"}}`))))
	f.expectError("policy of r", failure(f.AddPrincipal("r", []byte(`{"Statement":{"Effect":"Deny","Action":"*","Resource":"*"}}`))))
	f.expectError("policy of r", failure(f.AddPrincipal("r", []byte(`{"Statement":{"Effect":"Allow","Action":"*","Resource":"*","Condition":{"Bool":{"a":"true"}}}}`))))
}

func TestANodeReportsOnlyItself(t *testing.T) {
	f := start(t)
	f.listen(`{"source":["shim"]}`)
	policy := []byte(`{"Statement":{"Effect":"Allow","Action":"events:PutEvents","Resource":"*","Condition":{
		"ForAllValues:StringEquals":{"events:detail-type":"${ec2:SourceInstanceARN}"},"Null":{"events:detail-type":"false"}}}}`)
	node := must(f.AddNodePrincipal("node", "i-1", policy))
	put := func(p cloud.Principal, source string, instances ...string) (*eventbridge.PutEventsOutput, error) {
		in := &eventbridge.PutEventsInput{}
		for _, id := range instances {
			in.Entries = append(in.Entries, eventtypes.PutEventsRequestEntry{Source: &source, DetailType: new(f.ARN("ec2", "instance/"+id)), Detail: new(`{"kind":"spot"}`)})
		}
		return eventbridge.NewFromConfig(f.as(p)).PutEvents(t.Context(), in)
	}
	f.expectError("AccessDeniedException", failure(put(node, "shim", "i-1", "i-2")))
	f.expectError("AccessDeniedException", failure(put(must(f.AddPrincipal("pod", policy)), "shim", "i-1")))
	f.expect("NotAuthorizedForSourceException", *must(put(node, "aws.ec2", "i-1")).Entries[0].ErrorCode)
	f.Inject(cloud.Fault{Action: "events:PutEvents", Kind: cloud.FailEntry, Times: 1})
	f.expect("1 spot 1", must(put(node, "shim", "i-1", "i-1")).FailedEntryCount, f.event().Detail["kind"], len(f.Events()))
}

func TestATokenIsGoodForOneClusterForAWhile(t *testing.T) {
	f := start(t)
	sign := func(p cloud.Principal) string {
		return must(must(token.NewGenerator(false, false)).GetWithSTS("prod", sts.NewFromConfig(f.as(p)))).Token
	}
	role := must(f.AddPrincipal("lastcall"))
	first := sign(role)
	f.expect(role.Role, must(f.VerifyToken(first, "prod")).Role)
	f.expectError("the token's signature", failure(f.VerifyToken(first, "test")))
	f.expectError("not an aws-iam", failure(f.VerifyToken("text", "prod")))
	mistyped := role
	mistyped.Credentials.SecretAccessKey = "wrong"
	f.expectError("the token's signature", failure(f.VerifyToken(sign(mistyped), "prod")))
	f.ExpireTokens()
	f.expectError("the token, signed at", failure(f.VerifyToken(first, "prod")))
	f.expect("", failure(f.VerifyToken(sign(role), "prod")))
}

func TestPatternsMatchAsInEventBridge(t *testing.T) {
	f := start(t)
	patterns := map[string]bool{
		`{"source":["a","b"],"detail":{"group":[{"prefix":"eks-"},{"prefix":"x"}]}}`: true,
		`{"detail":{"group":[{"prefix":"eks-workers"}]}}`:                            true,
		`{"detail":{"group":[{"prefix":"*"}]}}`:                                      false,
	}
	for p := range patterns {
		f.expect("<nil>", f.AddRule(p, []byte(p)))
	}
	f.expect("<nil>", f.Publish([]byte(`{"source":"a","detail":{"group":"eks-workers"}}`)))
	for p, want := range patterns {
		f.expect(fmt.Sprint(p, " ", want), p, slices.Contains(f.Events()[0].Rules, p))
	}
	for _, bad := range []string{`{"source":"a"}`, `{"source":["` + strings.Repeat("a", 2048) + `"]}`} {
		f.expectError("rule bad", failure(0, f.AddRule("bad", []byte(bad))))
	}
}

func TestAnInterceptorDropsAndDoubles(t *testing.T) {
	f := start(t)
	f.listen(`{"source":["aws.ec2"]}`)
	dropped, doubled := f.AddInstance(cloud.Instance{}).ID, f.AddInstance(cloud.Instance{}).ID
	f.Intercept(func(cloud.Event, func()) {})
	f.RecommendRebalance(dropped)
	f.Intercept(func(_ cloud.Event, deliver func()) { deliver(); deliver() })
	f.RecommendRebalance(doubled)
	f.expect(doubled+" "+doubled, f.event().Detail["instance-id"], f.event().Detail["instance-id"])
}

func TestFaultsLookLikeTheServicesOwn(t *testing.T) {
	f, ctx := start(t), t.Context()
	lift := f.Inject(cloud.Fault{Action: "*", Kind: cloud.Throttle})
	f.expectError("RequestLimitExceeded", failure(f.ec2.DescribeInstances(ctx, nil)))
	f.expectError("Throttling: Rate exceeded", failure(f.scaling.DescribeAutoScalingGroups(ctx, nil)))
	f.expectError("TooManyRequestsException", failure(eks.NewFromConfig(f.cfg).ListClusters(ctx, nil)))
	lift()
	f.Inject(cloud.Fault{Action: "ec2:*", Kind: cloud.ServerError, Times: 1})
	f.expectError("InternalError", failure(f.ec2.DescribeInstances(ctx, nil)))
	f.expect("", failure(f.ec2.DescribeInstances(ctx, nil)))

	f.Inject(cloud.Fault{Action: "autoscaling:*", Kind: cloud.Hang})
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_, err := f.scaling.DescribeAutoScalingGroups(brief, nil)
	f.expect("true context deadline exceeded", err != nil, brief.Err())

	f.LimitEC2()
	passed := 0
	for passed < 1000 && failure(f.ec2.DescribeInstances(ctx, nil)) == "" {
		passed++
	}
	if passed < 50 || passed == 1000 {
		t.Errorf("%d calls passed, want a bucket of 50", passed)
	}
}
