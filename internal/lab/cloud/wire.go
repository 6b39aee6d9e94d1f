package cloud

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"
)

type protocol int

const (
	ec2Query protocol = iota
	awsQuery
	awsJSON
	restJSON
	rpcCBOR
)

// service holds what differs between APIs besides their operations.
type service struct {
	name       string // IAM's prefix
	protocol   protocol
	operations map[string]operation

	invalid                             string // the code for a bad parameter
	denied, throttled, broken, stranger apiError
}

func newService(name string, p protocol, operations map[string]operation) *service {
	const unknownKey = "The security token included in the request is invalid."
	s := &service{
		name: name, protocol: p, operations: operations, invalid: "ValidationException",
		denied:    apiError{400, "AccessDeniedException", ""},
		throttled: apiError{400, "ThrottlingException", "Rate exceeded"},
		broken:    apiError{500, "InternalFailure", "An internal error has occurred"},
		stranger:  apiError{400, "UnrecognizedClientException", unknownKey},
	}
	switch p {
	case ec2Query:
		s.invalid, s.broken.code = "InvalidParameterValue", "InternalError"
		s.denied = apiError{403, "UnauthorizedOperation", "You are not authorized to perform this operation. "}
		s.throttled = apiError{503, "RequestLimitExceeded", "Request limit exceeded."}
		s.stranger = apiError{401, "AuthFailure", "AWS was not able to validate the provided access credentials"}
	case awsQuery:
		s.invalid, s.throttled.code = "ValidationError", "Throttling"
		s.denied = apiError{403, "AccessDenied", ""}
		s.stranger = apiError{403, "InvalidClientTokenId", unknownKey}
	case restJSON:
		s.invalid, s.denied.status, s.stranger.status = "InvalidParameterException", 403, 403
		s.throttled = apiError{429, "TooManyRequestsException", "Rate Exceeded."}
	case rpcCBOR:
		s.invalid, s.throttled.code = "InvalidParameterException", "ThrottledException"
	}
	return s
}

// services are found by signing name, or by API version where two share one.
var services = map[string]*service{
	"ec2":                            newService("ec2", ec2Query, ec2Operations),
	"autoscaling":                    newService("autoscaling", awsQuery, autoscalingOperations),
	"elasticloadbalancing":           newService("elasticloadbalancing", awsQuery, targetGroupOperations),
	"elasticloadbalancing2012-06-01": newService("elasticloadbalancing", awsQuery, classicOperations),
	"tagging":                        newService("tag", rpcCBOR, taggingOperations),
	"eks":                            newService("eks", restJSON, eksOperations),
	"arc-zonal-shift":                newService("arc-zonal-shift", restJSON, map[string]operation{"GetManagedResource": {run: getManagedResource}}),
	"lambda":                         newService("lambda", restJSON, lambdaOperations),
	"events":                         newService("events", awsJSON, eventsOperations),
	"logs":                           newService("logs", awsJSON, logsOperations),
	"ssm":                            newService("ssm", awsJSON, ssmOperations),
}

// restRoutes name the REST operations by the shape of their path.
var restRoutes = map[string]string{
	"GET /clusters":                            "ListClusters",
	"GET /clusters/*":                          "DescribeCluster",
	"GET /managedresources/*/*":                "GetManagedResource",
	"POST /2015-03-31/functions/*/invocations": "InvokeFunction",
	"GET /2019-09-30/functions/*/concurrency":  "GetFunctionConcurrency",
	"GET /2016-08-19/account-settings":         "GetAccountSettings",
}

// request is a call in any protocol. Its parameters are spelled as in the query
// protocols, so Entries.1.Source is also a field of a JSON or CBOR body.
type request struct {
	service   *service
	name      string
	accessKey string
	caller    *identity
	params    url.Values
	header    http.Header
	body      []byte
	subject   string // the resource in a REST path
}

func parseRequest(raw *http.Request) (*request, error) {
	body, err := io.ReadAll(raw.Body)
	if err != nil {
		return nil, err
	}
	_, credential, _ := strings.Cut(raw.Header.Get("Authorization"), "Credential=")
	scope := strings.Split(credential, "/") // key, date, region, service
	if len(scope) < 5 || services[scope[3]] == nil {
		return nil, fmt.Errorf("expected a request signed for a known service, found the scope %q", credential)
	}
	r := &request{service: services[scope[3]], accessKey: scope[0], params: raw.URL.Query(), header: raw.Header, body: body}
	var document any
	switch r.service.protocol {
	case ec2Query, awsQuery:
		r.params, err = url.ParseQuery(string(body))
		r.name = r.get("Action")
		if older := services[scope[3]+r.get("Version")]; older != nil {
			r.service = older
		}
	case awsJSON:
		_, r.name, _ = strings.Cut(raw.Header.Get("X-Amz-Target"), ".")
		err = json.Unmarshal(body, &document)
	case rpcCBOR:
		r.name = path.Base(raw.URL.Path)
		err = cbor.Unmarshal(body, &document)
	case restJSON:
		r.name = raw.Method + " " + raw.URL.Path
		r.matchRoute(r.name)
	}
	r.flatten("", document)
	return r, err
}

func (r *request) matchRoute(line string) {
	for route, name := range restRoutes {
		if ok, _ := path.Match(route, line); ok {
			before, after, _ := strings.Cut(route, "*")
			r.name, r.subject = name, strings.TrimSuffix(strings.TrimPrefix(line, before), after)
		}
	}
}

func (r *request) flatten(prefix string, document any) {
	switch v := document.(type) {
	case nil:
	case object:
		for key, field := range v {
			r.flatten(prefix+key+".", field)
		}
	case map[any]any:
		for key, field := range v {
			r.flatten(fmt.Sprint(prefix, key, "."), field)
		}
	case []any:
		for n, element := range v {
			r.flatten(prefix+strconv.Itoa(n+1)+".", element)
		}
	default:
		r.params.Set(strings.TrimSuffix(prefix, "."), fmt.Sprint(v))
	}
}

func (r *request) action() string { return r.service.name + ":" + r.name }

func (r *request) get(name string) string { return r.params.Get(name) }

// list returns the parameters that format names with 1, 2 and so on.
func (r *request) list(format string) []string {
	var values []string
	for n := 1; r.params.Has(fmt.Sprintf(format, n)); n++ {
		values = append(values, r.get(fmt.Sprintf(format, n)))
	}
	return values
}

func (r *request) respond(w http.ResponseWriter, answer object, failure *apiError) {
	id, status := uuid(), http.StatusOK
	if failure != nil {
		status, answer = failure.status, object{"__type": failure.code, "message": failure.message}
	} else if r.name == "InvokeFunction" {
		status = http.StatusAccepted
	}
	var body []byte
	h := w.Header()
	h.Set("X-Amzn-Requestid", id)
	switch r.service.protocol {
	case ec2Query, awsQuery:
		h.Set("Content-Type", "text/xml")
		body = r.encodeXML(id, answer, failure)
	case rpcCBOR:
		h.Set("Content-Type", "application/cbor")
		h.Set("Smithy-Protocol", "rpc-v2-cbor")
		body, _ = cbor.Marshal(answer) // maps, lists and strings always encode
	case awsJSON, restJSON:
		h.Set("Content-Type", "application/json")
		if failure != nil {
			h.Set("X-Amzn-Errortype", failure.code)
		}
		if answer != nil {
			body = mustJSON(answer)
		}
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // the caller may have left
}

func (r *request) encodeXML(id string, answer object, failure *apiError) []byte {
	b := xmlWriter{element: "member"}
	switch ec2 := r.service.protocol == ec2Query; {
	case ec2 && failure != nil:
		b.write("Response", object{"RequestID": id, "Errors": object{"Error": object{"Code": failure.code, "Message": failure.message}}})
	case failure != nil:
		b.write("ErrorResponse", object{"RequestId": id, "Error": object{"Code": failure.code, "Message": failure.message}})
	case ec2:
		answer["requestId"], b.element = id, "item"
		b.write(r.name+"Response", answer)
	default:
		b.write(r.name+"Response", object{r.name + "Result": answer, "ResponseMetadata": object{"RequestId": id}})
	}
	return b.Bytes()
}

type xmlWriter struct {
	bytes.Buffer
	element string // the name of a list's elements
}

// write leaves out nil and the zero time.
func (b *xmlWriter) write(name string, value any) {
	if t, ok := value.(time.Time); value == nil || ok && t.IsZero() {
		return
	}
	b.WriteString("<" + name + ">")
	switch v := value.(type) {
	case object:
		for key, field := range v {
			b.write(key, field)
		}
	case []any:
		for _, e := range v {
			b.write(b.element, e)
		}
	case time.Time:
		b.WriteString(v.UTC().Format("2006-01-02T15:04:05.000Z"))
	default:
		_ = xml.EscapeText(b, fmt.Append(nil, v)) // a buffer takes every write
	}
	b.WriteString("</" + name + ">")
}

// unlessEmpty leaves an empty field out of an answer.
func unlessEmpty(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// tagList spells tags as a list of pairs with the given field names.
func tagList(tags map[string]string, key, value string) []any {
	return each(slices.Sorted(maps.Keys(tags)), func(k string) object { return object{key: k, value: tags[k]} })
}
