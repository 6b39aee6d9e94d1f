package check

import (
	"context"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
)

const (
	// enough is what a new account has. One invocation carries a whole storm, and another all waiting drains.
	enough = 10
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

// judgeConcurrency asks for room for an event beside those two and the sweeps.
func (s Stack) judgeConcurrency(c concurrency) []Finding {
	f := Finding{
		Severity: Warning, Rule: "concurrency", Subject: "function " + s.Function,
		Problem: fmt.Sprintf("Lambda runs it at most %d at once, and it needs %d. Events that are held back may come too late.", c.limit, enough),
	}
	switch {
	case c.err != nil:
		f.Problem = "Its concurrency limit could not be read: " + c.err.Error()
		f.Fix = "See that the function may call Lambda and that its subnets reach it. A long drain needs that too, to continue in a new invocation."
		return []Finding{f}
	case c.limit >= enough:
		return nil
	case c.reserved:
		f.Fix = "Raise its reserved concurrency, or remove that."
		f.Command = s.aws("lambda", "delete-function-concurrency", "--function-name="+s.Function)
	default:
		f.Fix = "Ask for a higher quota, or reserve less for other functions."
		f.Command = s.aws("service-quotas", "request-service-quota-increase", "--service-code=lambda", "--quota-code="+quotaCode,
			"--desired-value="+strconv.Itoa(defaultQuota+enough))
	}
	if c.limit <= 1 {
		f.Severity = Error // The sweep alone can fill it.
	}
	return []Finding{f}
}
