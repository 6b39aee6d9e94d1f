package shim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	maxResponse = 64 << 10
	imdsTimeout = 2 * time.Second
)

// newIMDS returns the one client for notices, identity and credentials.
func newIMDS(s Settings, transport http.RoundTripper) *imds.Client {
	options := imds.Options{
		Endpoint:                 s.MetadataURL,
		EnableFallback:           aws.FalseTernary,
		HTTPClient:               limitedClient{transport},
		DisableDefaultTimeout:    true,
		DisableDefaultMaxBackoff: true,
		Retryer: retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts = int(s.MetadataTries)
			o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 100 * time.Millisecond, nil })
			o.RateLimiter = ratelimit.None
		}),
	}
	// AWS_EC2_METADATA_DISABLED shuts off the real service, not one named here.
	if s.MetadataURL != "" {
		options.ClientEnableState = imds.ClientEnabled
	}
	return imds.New(options)
}

// limitedClient limits the time and size of an answer, and follows no redirect.
type limitedClient struct{ transport http.RoundTripper }

func (b limitedClient) Do(req *http.Request) (*http.Response, error) {
	client := http.Client{
		Transport:     b.transport,
		Timeout:       imdsTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err != nil {
		if req.Method == http.MethodPut {
			err = fmt.Errorf("%w (in a container, check for host networking or a hop limit of 2)", err)
		}
		return nil, err
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxResponse)
	return resp, nil
}

// read returns what IMDS has at a path, which is nothing after a 404.
func read(ctx context.Context, client *imds.Client, path string) ([]byte, error) {
	out, err := client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	// A 404 for the token, which is a PUT, is a failure.
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok &&
		answer.HTTPStatusCode() == http.StatusNotFound && answer.Response.Request.Method == http.MethodGet {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer out.Content.Close()
	return io.ReadAll(out.Content)
}

// instanceARN returns this instance's ARN, as IAM has it in ec2:SourceInstanceARN.
func instanceARN(ctx context.Context, client *imds.Client) (arn.ARN, error) {
	doc, err := client.GetInstanceIdentityDocument(ctx, nil)
	if err != nil {
		return arn.ARN{}, err
	}
	partition, err := read(ctx, client, "services/partition")
	if err != nil {
		return arn.ARN{}, err
	}
	self := arn.ARN{Partition: string(partition), Service: "ec2", Region: doc.Region, AccountID: doc.AccountID, Resource: "instance/" + doc.InstanceID}
	if self.Partition == "" || doc.Region == "" || doc.AccountID == "" || doc.InstanceID == "" {
		return self, fmt.Errorf("IMDS gives only part of the instance's ARN: %s", self)
	}
	return self, nil
}
