package check

import (
	"context"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
)

const (
	// minConcurrency is the fewest notices at once that a stack should have room for.
	minConcurrency = 100
	// defaultQuota is Lambda's usual limit. Service Quotas takes requests only for more.
	defaultQuota = 1000
	quotaCode    = "L-B99A9384"
)

// concurrency is how many invocations of the function can run at once.
type concurrency struct {
	limit    int
	reserved bool
	err      error
}

func (r *run) getConcurrency(ctx context.Context) concurrency {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	own, err := r.clients.Lambda.GetFunctionConcurrency(ctx, &lambda.GetFunctionConcurrencyInput{FunctionName: &r.stack.Function})
	if err != nil {
		return concurrency{err: err}
	}
	if own.ReservedConcurrentExecutions != nil {
		return concurrency{limit: int(*own.ReservedConcurrentExecutions), reserved: true}
	}
	account, err := r.clients.Lambda.GetAccountSettings(ctx, &lambda.GetAccountSettingsInput{})
	if err != nil {
		return concurrency{err: err}
	}
	return concurrency{limit: int(aws.ToInt32(account.AccountLimit.UnreservedConcurrentExecutions))}
}

// judgeConcurrency asks for room for every spot node at once, and the sweep.
func (s Stack) judgeConcurrency(c concurrency, spotNodes int) []Finding {
	need := max(minConcurrency, spotNodes+1)
	f := Finding{
		Severity: Warning, Rule: "concurrency", Subject: "function " + s.Function,
		Problem: fmt.Sprintf("Lambda runs it at most %d at once, and a storm of spot notices can take %d. Those held back may come too late.", c.limit, need),
	}
	switch {
	case c.err != nil:
		f.Problem = "Its concurrency limit could not be read: " + c.err.Error()
		f.Fix = "See that the function may call Lambda and that its subnets reach it. A long drain needs that too, to continue in a new invocation."
		return []Finding{f}
	case c.limit >= need:
		return nil
	case c.reserved:
		f.Fix = "Raise its reserved concurrency, or remove that."
		f.Command = s.aws("lambda", "delete-function-concurrency", "--function-name="+s.Function)
	default:
		f.Fix = "Ask for a higher quota, or reserve less for other functions."
		f.Command = s.aws("service-quotas", "request-service-quota-increase", "--service-code=lambda", "--quota-code="+quotaCode,
			"--desired-value="+strconv.Itoa(defaultQuota+need))
	}
	if c.limit <= 1 {
		f.Severity = Error // The sweep alone can fill it.
	}
	return []Finding{f}
}
