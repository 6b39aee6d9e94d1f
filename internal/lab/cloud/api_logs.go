package cloud

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The limits of one page of FilterLogEvents.
const (
	maxLogEvents = 10000
	maxLogBytes  = 1 << 20
)

var (
	logsOperations = map[string]operation{"FilterLogEvents": {filterLogEvents, arnScope(logGroupARN)}}

	// fieldEquals is the one form of filter pattern that is served.
	fieldEquals = regexp.MustCompile(`^\{ *\$\.(\w+) *= *"([\w ]*)" *\}$`)
)

type logEvent struct {
	millis  int64
	message string
}

// PutLog adds a line to the function's log group.
func (c *Cloud) PutLog(at time.Time, message string) {
	defer c.lock()()
	c.logs = append(c.logs, logEvent{at.UnixMilli(), message})
}

func logGroupARN(c *Cloud, r *request) string {
	return c.ARN("logs", "log-group:"+r.get("logGroupName")+":*")
}

func filterLogEvents(c *Cloud, r *request) (object, error) {
	if r.get("logGroupName") != "/aws/lambda/"+c.opts.Function {
		return nil, badRequest("ResourceNotFoundException", "The specified log group does not exist.")
	}
	pattern := fieldEquals.FindStringSubmatch(r.get("filterPattern"))
	next, err := strconv.ParseUint(cmp.Or(r.get("nextToken"), "0"), 10, 31)
	if pattern == nil || err != nil {
		return nil, badRequest("InvalidParameterException", `The stand-in serves only its own tokens, and the pattern { $.field = "value" }.`)
	}
	start, _ := strconv.ParseFloat(r.get("startTime"), 64)
	end, _ := strconv.ParseFloat(cmp.Or(r.get("endTime"), "inf"), 64)

	events, size := []any{}, 0
	for i := int(next); i < len(c.logs); i++ {
		e := c.logs[i]
		if at := float64(e.millis); at < start || at > end || !hasField(e.message, pattern[1], pattern[2]) {
			continue
		}
		if size += len(e.message); len(events) == maxLogEvents || size > maxLogBytes && len(events) > 0 {
			return object{"events": events, "nextToken": strconv.Itoa(i)}, nil
		}
		events = append(events, object{"eventId": strconv.Itoa(i), "timestamp": e.millis, "message": e.message + "\n"})
	}
	return object{"events": events}, nil
}

func hasField(line, key, value string) bool {
	var fields map[string]json.RawMessage
	return strings.Contains(line, value) && json.Unmarshal([]byte(line), &fields) == nil && string(fields[key]) == `"`+value+`"`
}
