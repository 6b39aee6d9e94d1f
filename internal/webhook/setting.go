package webhook

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"lastcall/internal/config"
	"lastcall/internal/retry"
)

const refreshAfter = 5 * time.Minute

// A setting is text that is given outright or kept in a store.
type setting func(context.Context) (string, error)

// newSetting prefers the store that from names to the plain text. Either must
// pass check.
func newSetting(field, plain, from string, cfg aws.Config, check func(string) error) (setting, error) {
	if from == "" {
		if err := check(plain); err != nil {
			return nil, config.Invalid(field, err)
		}
		return func(context.Context) (string, error) { return plain, nil }, nil
	}
	field += "From"
	fetch, err := store(from, cfg)
	if err != nil {
		return nil, config.Invalid(field, err)
	}
	return cached(func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, tryTimeout)
		defer cancel()
		text, err := fetch(ctx)
		if err != nil {
			return "", permanentIfRefused(fmt.Errorf("reading %s: %w", field, err))
		}
		text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
		if err := check(text); err != nil {
			return "", retry.Permanent(config.Invalid(field, err))
		}
		return text, nil
	}), nil
}

func store(from string, cfg aws.Config) (setting, error) {
	a, _ := arn.Parse(from) // What is no ARN has no service.
	cfg.Region = a.Region
	switch {
	case a.Service == "ssm" && strings.HasPrefix(a.Resource, "parameter/"):
		client := ssm.NewFromConfig(cfg)
		return func(ctx context.Context) (string, error) {
			out, err := client.GetParameter(ctx, &ssm.GetParameterInput{Name: &from, WithDecryption: new(true)})
			if err != nil || out.Parameter == nil {
				return "", err
			}
			return aws.ToString(out.Parameter.Value), nil
		}, nil
	case a.Service == "secretsmanager" && strings.HasPrefix(a.Resource, "secret:"):
		client := secretsmanager.NewFromConfig(cfg)
		return func(ctx context.Context) (string, error) {
			out, err := client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &from})
			if err != nil {
				return "", err
			}
			return aws.ToString(out.SecretString), nil
		}, nil
	}
	return nil, errors.New("not the ARN of an SSM parameter or a Secrets Manager secret")
}

func permanentIfRefused(err error) error {
	answer, ok := errors.AsType[*awshttp.ResponseError](err)
	if ok && answer.HTTPStatusCode()/100 == 4 && !awsretry.IsErrorThrottles(awsretry.DefaultThrottles).IsErrorThrottle(err).Bool() {
		return retry.Permanent(err)
	}
	return err
}

// cached keeps a value until refreshAfter, and beyond while the store is
// failing without refusing.
func cached(fetch setting) setting {
	type value struct {
		text string
		at   time.Time
	}
	var last atomic.Pointer[value]
	return func(ctx context.Context) (string, error) {
		old := last.Load()
		if old != nil && time.Since(old.at) < refreshAfter {
			return old.text, nil
		}
		text, err := fetch(ctx)
		if err == nil {
			last.Store(&value{text, time.Now()})
		} else if old != nil && !retry.IsPermanent(err) {
			return old.text, nil
		}
		return text, err
	}
}
