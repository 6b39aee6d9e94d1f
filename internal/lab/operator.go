package lab

import (
	"errors"
	"fmt"
	"time"

	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/lambda"
)

// OperatorPolicy allows all that the lastcall command needs, and no more.
func (l *Lab) OperatorPolicy() []byte {
	return fmt.Appendf(nil, `{"Statement":[
		{"Effect":"Allow","Action":"lambda:InvokeFunction","Resource":%q},
		{"Effect":"Allow","Action":"logs:FilterLogEvents","Resource":%q}]}`,
		l.Stack.Function.ARN, l.Cloud.ARN("logs", "log-group:/aws/lambda/"+l.Stack.Function.Name+":*"))
}

// Operator is a new session with OperatorPolicy.
func (l *Lab) Operator() cloud.Principal {
	p, err := l.Cloud.AddPrincipal("operator", l.OperatorPolicy())
	l.must(err)
	return p
}

// request serves a synchronous invocation, which outlives a caller that leaves.
func (l *Lab) request(payload []byte) ([]byte, error) {
	in := l.Function.Invoke(l.alive, payload)
	if errors.Is(in.Err, lambda.ErrThrottled) {
		return nil, cloud.ErrThrottled
	}
	return in.Result, in.Err
}

// log passes a line of the function's to CloudWatch Logs.
func (l *Lab) log(line lambda.Line) {
	l.Cloud.PutLog(time.Now(), line.Text)
	if l.options.OnLog != nil {
		l.options.OnLog(line)
	}
}
