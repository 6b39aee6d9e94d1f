package cloud

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

var (
	eksOperations = map[string]operation{
		"ListClusters":    {run: listClusters},
		"DescribeCluster": {describeCluster, arnScope(clusterARN)},
	}
	lambdaOperations = map[string]operation{
		"InvokeFunction":         {invokeFunction, arnScope(functionARN)},
		"GetFunctionConcurrency": {getFunctionConcurrency, arnScope(functionARN)},
		"GetAccountSettings":     {run: getAccountSettings},
	}
	ssmOperations    = map[string]operation{"GetParameter": {getParameter, arnScope(namedParameter)}}
	eventsOperations = map[string]operation{"PutEvents": {putEvents, busScope}}
)

func arnScope(arn func(*Cloud, *request) string) func(*Cloud, *request) (string, keys) {
	return func(c *Cloud, r *request) (string, keys) { return arn(c, r), keys{} }
}

// qualify turns a name into an ARN, and leaves an ARN as it is.
func qualify(name string, arn func(string) string) string {
	if strings.HasPrefix(name, "arn:") {
		return name
	}
	return arn(name)
}

func (c *Cloud) parameterARN(name string) string {
	return c.ARN("ssm", "parameter/"+strings.TrimPrefix(name, "/"))
}

func (c *Cloud) functionARN(name string) string { return c.ARN("lambda", "function:"+name) }

func (c *Cloud) busARN(name string) string { return c.ARN("events", "event-bus/"+name) }

func clusterARN(c *Cloud, r *request) string     { return c.ARN("eks", "cluster/"+r.subject) }
func functionARN(c *Cloud, r *request) string    { return qualify(r.subject, c.functionARN) }
func namedParameter(c *Cloud, r *request) string { return qualify(r.get("Name"), c.parameterARN) }

func listClusters(c *Cloud, r *request) (object, error) {
	p := paging{size: "maxResults", token: "nextToken", usual: 100, fewest: 1, utmost: 100}
	found := filter(c.clusters.all, func(k *Cluster) bool { return k.Status != "DELETED" })
	return page(r, p, "clusters", found, func(k *Cluster) string { return k.Name })
}

func describeCluster(c *Cloud, r *request) (object, error) {
	k := c.clusters.byName[r.subject]
	if k == nil || k.Status == "DELETED" {
		return nil, notFound("No cluster found for name: %s.", r.subject)
	}
	o := object{
		"name": k.Name, "arn": clusterARN(c, r), "status": k.Status, "version": "1.34", "accessConfig": object{"authenticationMode": "API"},
		"resourcesVpcConfig":   object{"vpcId": DefaultVPC, "endpointPublicAccess": true, "endpointPrivateAccess": true},
		"certificateAuthority": object{}, "zonalShiftConfig": object{"enabled": k.ZonalShift != ""},
	}
	tags := object{}
	for key, value := range k.Tags {
		tags[key] = value
	}
	o["tags"] = tags
	if k.Status != "CREATING" {
		o["endpoint"], o["certificateAuthority"] = k.Endpoint, object{"data": base64.StdEncoding.EncodeToString(k.CA)}
	}
	return object{"cluster": o}, nil
}

func getManagedResource(c *Cloud, r *request) (object, error) {
	k := c.clusters.byName[path.Base(r.subject)]
	if k == nil || k.ZonalShift == "" {
		return nil, notFound("Resource %s was not found", r.subject)
	}
	return object{"arn": r.subject, "zonalShifts": []any{object{"appliedStatus": k.ZonalShift, "awayFrom": "use1-az1"}}}, nil
}

func (c *Cloud) findFunction(r *request) error {
	if arn := functionARN(c, r); arn != c.functionARN(c.opts.Function) {
		return notFound("Function not found: %s", arn)
	}
	return nil
}

func invokeFunction(c *Cloud, r *request) (object, error) {
	const maxPayload = 1 << 20
	switch err := c.findFunction(r); {
	case err != nil:
		return nil, err
	case r.synchronous() && c.opts.OnRequest != nil:
		return nil, nil // See invokeAndWait.
	case r.header.Get("X-Amz-Invocation-Type") != "Event":
		return nil, badRequest("InvalidParameterValueException", "The stand-in does not serve this invocation type.")
	case len(r.body) > maxPayload:
		return nil, &apiError{http.StatusRequestEntityTooLarge, "RequestEntityTooLargeException", fmt.Sprintf("Request must be smaller than %d bytes for the InvokeAsync operation", maxPayload)}
	case !json.Valid(r.body):
		return nil, badRequest("InvalidRequestContentException", "Could not parse request body into json")
	}
	c.post(func() { c.invoke(Invocation{Payload: r.body, Trace: r.header.Get("X-Amzn-Trace-Id")}) })
	return nil, nil
}

func getFunctionConcurrency(c *Cloud, r *request) (object, error) {
	answer := object{}
	if reserved := c.concurrency.Reserved; reserved != nil {
		answer["ReservedConcurrentExecutions"] = *reserved
	}
	return answer, c.findFunction(r)
}

func getAccountSettings(c *Cloud, _ *request) (object, error) {
	unreserved := c.concurrency.Account
	if reserved := c.concurrency.Reserved; reserved != nil {
		unreserved -= *reserved
	}
	return object{"AccountLimit": object{"ConcurrentExecutions": c.concurrency.Account, "UnreservedConcurrentExecutions": unreserved}}, nil
}

func getParameter(c *Cloud, r *request) (object, error) {
	arn := namedParameter(c, r)
	value, ok := c.parameters[arn]
	if !ok {
		return nil, badRequest("ParameterNotFound", "")
	}
	if r.get("WithDecryption") != "true" {
		value = "AQICAH" + randomHex(64)
	}
	return object{"Parameter": object{"ARN": arn, "Name": r.get("Name"), "Type": "SecureString", "Value": value, "Version": 1}}, nil
}

type busEntry struct {
	source, detailType, detail, bus string
	resources                       []string
}

// entries returns those of a PutEvents call, whichever of their fields are set.
func (c *Cloud) entries(r *request) []busEntry {
	var all []busEntry
	for {
		prefix := fmt.Sprintf("Entries.%d.", len(all)+1)
		e := busEntry{
			source: r.get(prefix + "Source"), detailType: r.get(prefix + "DetailType"), detail: r.get(prefix + "Detail"),
			bus: qualify(cmp.Or(r.get(prefix+"EventBusName"), "default"), c.busARN), resources: r.list(prefix + "Resources.%d"),
		}
		if e.source+e.detailType+e.detail == "" {
			return all
		}
		all = append(all, e)
	}
}

// busScope judges the call as a whole, so one entry outside the policy denies all.
func busScope(c *Cloud, r *request) (string, keys) {
	bus, k := c.busARN("default"), keys{}
	for _, e := range c.entries(r) {
		if e.bus != c.busARN("default") {
			bus = e.bus
		}
		k["events:source"] = append(k["events:source"], e.source)
		k["events:detail-type"] = append(k["events:detail-type"], e.detailType)
	}
	return bus, k
}

func putEvents(c *Cloud, r *request) (object, error) {
	entries, failed := c.entries(r), 0
	if len(entries) == 0 || len(entries) > 10 {
		return nil, badRequest("ValidationException", "1 validation error detected: Value at 'entries' failed to satisfy constraint: Member must have length between 1 and 10")
	}
	results := each(entries, func(e busEntry) object {
		if code, message := c.refuse(e); code != "" {
			failed++
			return object{"ErrorCode": code, "ErrorMessage": message}
		}
		if e.bus != c.busARN("default") { // AWS accepts an event for a bus that does not exist, and drops it
			return object{"EventId": uuid()}
		}
		return object{"EventId": c.emit(e.source, e.detailType, time.Now(), e.resources, json.RawMessage(e.detail))}
	})
	return object{"Entries": results, "FailedEntryCount": failed}, nil
}

func (c *Cloud) refuse(e busEntry) (code, message string) {
	var detail object
	switch {
	case e.source == "" || e.detailType == "" || e.detail == "":
		return "InvalidArgument", "Source, DetailType and Detail are required arguments."
	case strings.HasPrefix(e.source, "aws."):
		return "NotAuthorizedForSourceException", "Not authorized for the source."
	case json.Unmarshal([]byte(e.detail), &detail) != nil || detail == nil:
		return "MalformedDetail", "Detail is malformed."
	case c.strike("events:PutEvents", FailEntry) != 0:
		return "InternalFailure", "An internal error has occurred"
	}
	return "", ""
}
