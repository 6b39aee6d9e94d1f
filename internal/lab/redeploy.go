package lab

import (
	"maps"

	"lastcall/internal/lab/stack"
)

// Redeploy waits until the function is idle, and gives it the environment of
// the template with these parameters changed. The rules and the role stay as
// they are. Nothing may invoke the function meanwhile.
func (l *Lab) Redeploy(changed map[string]string) {
	parameters := map[string]string{"ClusterNames": "*"}
	maps.Copy(parameters, l.options.Parameters)
	maps.Copy(parameters, changed)
	deployed, err := stack.Load(Path("template.yaml"), stack.Input{Parameters: parameters})
	l.must(err)
	l.AwaitIdle(0)
	l.options.Parameters, l.Stack.Function.Environment = parameters, deployed.Function.Environment
	l.Function.SetEnv(l.functionConfig().Env)
}
