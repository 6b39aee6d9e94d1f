package cloud

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var autoscalingOperations = map[string]operation{
	"DescribeAutoScalingGroups":      {run: describeGroups},
	"DescribeAutoScalingInstances":   {run: describeMembers},
	"DescribeWarmPool":               {run: onGroup(describeWarmPool)},
	"DescribeLifecycleHooks":         {run: onGroup(describeHooks)},
	"DescribeScalingActivities":      {run: onGroup(describeActivities)},
	"RecordLifecycleActionHeartbeat": {onGroup(recordHeartbeat), groupScope},
	"CompleteLifecycleAction":        {onGroup(completeAction), groupScope},
	"DetachInstances":                {onGroup(detachInstances), groupScope},
	"PutLifecycleHook":               {onGroup(putHook), groupScope},
	"DeleteLifecycleHook":            {onGroup(deleteHook), groupScope},
}

func records(usual, utmost int) paging {
	return paging{size: "MaxRecords", token: "NextToken", usual: usual, fewest: 1, utmost: utmost}
}

func invalid(format string, args ...any) error { return badRequest("ValidationError", format, args...) }

func onGroup(run func(*Cloud, *request, *group) (object, error)) func(*Cloud, *request) (object, error) {
	return func(c *Cloud, r *request) (object, error) {
		name := r.get("AutoScalingGroupName")
		g := c.groups.byName[name]
		if g == nil || g.gone() {
			return nil, invalid("AutoScalingGroup name not found - AutoScalingGroup %s not found", name)
		}
		return run(c, r, g)
	}
}

func groupScope(c *Cloud, r *request) (string, keys) {
	name, k := r.get("AutoScalingGroupName"), keys{}
	g := c.groups.byName[name]
	if g == nil {
		return c.ARN("autoscaling", "autoScalingGroup:*:autoScalingGroupName/"+name), k
	}
	for key, value := range g.Tags {
		k["aws:resourcetag/"+strings.ToLower(key)] = []string{value}
		k["autoscaling:resourcetag/"+strings.ToLower(key)] = []string{value}
	}
	return g.arn, k
}

func describeGroups(c *Cloud, r *request) (object, error) {
	names := r.list("AutoScalingGroupNames.member.%d")
	if limit, _ := strconv.Atoi(r.get("MaxRecords")); len(names) > cmp.Or(limit, 50) {
		return nil, invalid("The number of group names that may be passed in is limited to %d", cmp.Or(limit, 50))
	}
	found := filter(c.groups.all, func(g *group) bool { return !g.gone() && among(names, g.Name) })
	return page(r, records(50, 100), "AutoScalingGroups", found, func(g *group) object {
		return c.renderGroup(g, r.get("IncludeInstances") != "false")
	})
}

func (c *Cloud) renderGroup(g *group, withInstances bool) object {
	o := object{
		"AutoScalingGroupName": g.Name, "AutoScalingGroupARN": g.arn, "CreatedTime": g.created, "HealthCheckType": "EC2",
		"MinSize": 0, "MaxSize": cmp.Or(g.MaxSize, 1000), "DesiredCapacity": g.Desired, "Tags": tagList(g.Tags, "Key", "Value"),
		"CapacityRebalance": g.CapacityRebalance, "SuspendedProcesses": each(g.Suspended, func(name string) object { return object{"ProcessName": name} }),
	}
	var names, arns []any
	for _, name := range g.Balancers {
		if b := c.balancers.must(name); b.Classic {
			names = append(names, b.Name)
		} else {
			arns = append(arns, b.arn)
		}
	}
	o["LoadBalancerNames"], o["TargetGroupARNs"] = names, arns
	if withInstances {
		o["Instances"] = each(filter(g.members, func(i *Instance) bool { return !warmed(i) }), renderMember)
	}
	if g.WarmPool != "" {
		o["WarmPoolConfiguration"], o["WarmPoolSize"] = g.renderPool(), len(filter(g.members, warmed))
	}
	if g.Deleting {
		o["Status"] = "Delete in progress"
	}
	return o
}

func (g *group) renderPool() object { return object{"PoolState": g.WarmPool, "MinSize": 0} }

func renderMember(i *Instance) object {
	health := "Healthy"
	if i.State != Running && i.State != Pending && !warmed(i) {
		health = "Unhealthy"
	}
	return object{
		"InstanceId": i.ID, "InstanceType": i.Type, "AvailabilityZone": i.Zone,
		"LifecycleState": i.Lifecycle, "HealthStatus": health, "ProtectedFromScaleIn": false,
	}
}

func describeMembers(c *Cloud, r *request) (object, error) {
	ids := r.list("InstanceIds.member.%d")
	if len(ids) > 50 {
		return nil, invalid("The number of instance ids that may be passed in is limited to 50")
	}
	found := filter(c.instances.all, func(i *Instance) bool { return i.Group != "" && i.Lifecycle != "Terminated" && among(ids, i.ID) })
	return page(r, records(50, 50), "AutoScalingInstances", found, func(i *Instance) object {
		o := renderMember(i)
		o["AutoScalingGroupName"], o["HealthStatus"] = i.Group, strings.ToUpper(fmt.Sprint(o["HealthStatus"]))
		return o
	})
}

func describeWarmPool(_ *Cloud, r *request, g *group) (object, error) {
	answer, err := page(r, records(50, 50), "Instances", filter(g.members, warmed), renderMember)
	if err == nil && g.WarmPool != "" {
		answer["WarmPoolConfiguration"] = g.renderPool()
	}
	return answer, err
}

func describeHooks(_ *Cloud, r *request, g *group) (object, error) {
	names := r.list("LifecycleHookNames.member.%d")
	found := filter(g.Hooks, func(h Hook) bool { return among(names, h.Name) })
	return object{"LifecycleHooks": each(found, func(h Hook) object {
		h = h.withDefaults()
		return object{
			"LifecycleHookName": h.Name, "AutoScalingGroupName": g.Name, "LifecycleTransition": h.Transition,
			"HeartbeatTimeout": int(h.Heartbeat.Seconds()), "GlobalTimeout": int(h.Global.Seconds()),
			"DefaultResult": h.DefaultResult, "NotificationMetadata": unlessEmpty(h.Metadata),
		}
	})}, nil
}

// describeActivities lists those in progress first, and the newest first within that.
func describeActivities(_ *Cloud, r *request, g *group) (object, error) {
	all := append(filter(g.activities, func(a *activity) bool { return !a.end.IsZero() }), filter(g.activities, func(a *activity) bool { return a.end.IsZero() })...)
	slices.Reverse(all)
	return page(r, records(100, 100), "Activities", all, g.renderActivity)
}

func (g *group) renderActivity(a *activity) object {
	return object{
		"ActivityId": a.id, "AutoScalingGroupName": g.Name, "Description": a.description, "StatusCode": a.status,
		"StartTime": a.start, "EndTime": a.end, "Cause": "At " + a.start.UTC().Format(time.RFC3339) + " a user request changed the group.",
	}
}

func (c *Cloud) waitingAction(r *request, g *group) (*action, error) {
	token, instance := r.get("LifecycleActionToken"), r.get("InstanceId")
	if token == "" && instance == "" {
		return nil, invalid("Either a lifecycle action token or an instance ID is required")
	}
	if r.params.Has("LifecycleActionToken") && len(token) != 36 {
		return nil, invalid("1 validation error detected: Value '%s' at 'lifecycleActionToken' failed to satisfy constraint: Member must have length equal to 36", token)
	}
	for _, a := range c.actions {
		named := cmp.Or(token, a.Token) == a.Token && cmp.Or(instance, a.Instance) == a.Instance
		if named && a.Outcome == Waiting && a.Group == g.Name && a.Hook.Name == r.get("LifecycleHookName") {
			return a, nil
		}
	}
	if token != "" {
		return nil, invalid("No active Lifecycle Action found with token %s", token)
	}
	return nil, invalid("No active Lifecycle Action found with instance ID %s", instance)
}

func recordHeartbeat(c *Cloud, r *request, g *group) (object, error) {
	a, err := c.waitingAction(r, g)
	if err != nil {
		return nil, err
	}
	a.Heartbeats = append(a.Heartbeats, time.Now())
	c.awaitHeartbeat(a)
	return object{}, nil
}

func completeAction(c *Cloud, r *request, g *group) (object, error) {
	result := r.get("LifecycleActionResult")
	if result != Continue && result != Abandon {
		return nil, invalid("LifecycleActionResult must be one of: [CONTINUE, ABANDON]")
	}
	a, err := c.waitingAction(r, g)
	if err != nil {
		return nil, err
	}
	a.end(Completed, result)
	return object{}, nil
}

var hookName = regexp.MustCompile(`^[A-Za-z0-9\-_/]{1,255}$`)

func putHook(_ *Cloud, r *request, g *group) (object, error) {
	h := Hook{Name: r.get("LifecycleHookName")}
	at := slices.IndexFunc(g.Hooks, func(other Hook) bool { return other.Name == h.Name })
	if at >= 0 {
		h = g.Hooks[at].withDefaults()
	}
	h.Transition = cmp.Or(r.get("LifecycleTransition"), h.Transition)
	h.DefaultResult = cmp.Or(r.get("DefaultResult"), h.DefaultResult)
	h.Metadata = cmp.Or(r.get("NotificationMetadata"), h.Metadata)
	if r.params.Has("HeartbeatTimeout") {
		seconds, _ := strconv.Atoi(r.get("HeartbeatTimeout"))
		if seconds < 30 || seconds > 7200 {
			return nil, invalid("HeartbeatTimeout must be between 30 and 7200 seconds")
		}
		h.Heartbeat, h.Global = time.Duration(seconds)*time.Second, 0
	}
	switch {
	case !hookName.MatchString(h.Name):
		return nil, invalid("Value '%s' at 'lifecycleHookName' must satisfy regular expression pattern: %s", h.Name, hookName)
	case h.Transition != Launching && h.Transition != Terminating:
		return nil, invalid("LifecycleTransition must be one of: [%s, %s]", Launching, Terminating)
	case at >= 0:
		g.Hooks[at] = h
	case len(g.Hooks) >= 50:
		return nil, badRequest("LimitExceeded", "You may not add more than 50 lifecycle hooks to a group")
	default:
		g.Hooks = append(g.Hooks, h)
	}
	return object{}, nil
}

// deleteHook first ends the hook's actions: CONTINUE on the way out, ABANDON on the way in.
func deleteHook(c *Cloud, r *request, g *group) (object, error) {
	name := r.get("LifecycleHookName")
	at := slices.IndexFunc(g.Hooks, func(h Hook) bool { return h.Name == name })
	if at < 0 {
		return nil, invalid("No Lifecycle Hook found with name %s for group %s", name, g.Name)
	}
	result := Continue
	if g.Hooks[at].Transition == Launching {
		result = Abandon
	}
	g.Hooks = slices.Delete(g.Hooks, at, at+1)
	for _, a := range c.actions {
		if a.Group == g.Name && a.Hook.Name == name {
			a.end(Cancelled, result)
		}
	}
	return object{}, nil
}
