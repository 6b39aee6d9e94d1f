package cloud

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

var ec2Operations = map[string]operation{
	"DescribeInstances":            {run: describeInstances},
	"CreateTags":                   {createTags, tagScope},
	"DescribeTags":                 {run: describeInstanceTags},
	"DescribeSpotInstanceRequests": {run: describeSpotRequests},
	"DescribeCapacityReservations": {run: describeReservations},
	"DescribeInstanceStatus":       {run: describeInstanceStatus},
}

var (
	ec2Paging  = paging{size: "MaxResults", token: "NextToken", next: "nextToken", fewest: 5, utmost: 1000}
	stateCodes = map[string]int{Pending: 0, Running: 16, ShuttingDown: 32, Terminated: 48, Stopping: 64, Stopped: 80}

	reasonTexts = map[string]string{
		"Client.UserInitiatedShutdown":           "User initiated shutdown",
		"Client.UserInitiatedHibernate":          "User initiated hibernate",
		"Server.SpotInstanceTermination":         "Spot instance termination",
		"Server.SpotInstanceShutdown":            "Spot instance shutdown",
		"Server.CapacityReservationInterruption": "Capacity reservation interruption",
	}
)

func (r *request) unfiltered() bool {
	return !slices.ContainsFunc([]string{"Filter.1.Name", "InstanceId.1", "MaxResults"}, r.params.Has)
}

// fields gives, for each filter that an operation knows, the values that it tests.
type fields[T any] map[string]func(T) []string

// applyFilters keeps what passes every filter of the request, each by any of its values.
func applyFilters[T any](r *request, all []T, known fields[T]) ([]T, error) {
	total := 0
	for n, name := range r.list("Filter.%d.Name") {
		field, wanted := known[name], r.list(fmt.Sprintf("Filter.%d.Value.%%d", n+1))
		if field == nil {
			return nil, badRequest("InvalidParameterValue", "The filter '%s' is invalid", name)
		}
		if total += len(wanted); total > 200 {
			return nil, badRequest("FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
		}
		matches := anyOf(wanted)
		all = filter(all, func(v T) bool { return slices.ContainsFunc(field(v), matches) })
	}
	return all, nil
}

// anyOf stays fast for the usual long list of exact IDs.
func anyOf(patterns []string) func(string) bool {
	exact := map[string]bool{}
	for _, p := range patterns {
		exact[p] = true
	}
	wild := filter(patterns, func(p string) bool { return strings.ContainsAny(p, "*?") })
	return func(s string) bool {
		return exact[s] || slices.ContainsFunc(wild, func(p string) bool { return like(p, s) })
	}
}

func instanceID(i *Instance) []string    { return []string{i.ID} }
func instanceState(i *Instance) []string { return []string{i.State} }

// namedInstances returns those of InstanceIds, or all. Unlike a filter, one unknown ID fails the call.
func (c *Cloud) namedInstances(r *request) ([]*Instance, error) {
	ids := r.list("InstanceId.%d")
	if len(ids) == 0 {
		return c.instances.all, nil
	}
	if r.params.Has("MaxResults") {
		return nil, badRequest("InvalidParameterCombination", "The parameter instancesSet cannot be used with the parameter maxResults")
	}
	switch unknown := filter(ids, func(id string) bool { return c.instances.byName[id] == nil }); len(unknown) {
	case 0:
	case 1:
		return nil, badRequest("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", unknown[0])
	default:
		return nil, badRequest("InvalidInstanceID.NotFound", "The instance IDs '%s' do not exist", strings.Join(unknown, ", "))
	}
	var found []*Instance
	for _, id := range ids {
		found = append(found, c.instances.byName[id])
	}
	return found, nil
}

func describeInstances(c *Cloud, r *request) (object, error) {
	known := fields[*Instance]{
		"instance-id": instanceID, "instance-state-name": instanceState,
		"capacity-reservation-id": func(i *Instance) []string { return []string{i.CapacityBlock} },
		"tag-key":                 func(i *Instance) []string { return slices.Collect(maps.Keys(i.Tags)) },
	}
	found, err := c.namedInstances(r)
	if c.zoneDown != "" && (!r.params.Has("InstanceId.1") || slices.ContainsFunc(found, func(i *Instance) bool { return i.Zone == c.zoneDown })) {
		return nil, &r.service.broken
	}
	if err == nil {
		found, err = applyFilters(r, found, known)
	}
	if err != nil {
		return nil, err
	}
	return page(r, ec2Paging, "reservationSet", found, func(i *Instance) object {
		return object{"reservationId": "r" + i.ID[1:], "ownerId": account, "instancesSet": []any{i.render()}}
	})
}

func (i *Instance) renderState() object { return object{"name": i.State, "code": stateCodes[i.State]} }

func (i *Instance) spotRequestID() string { return "sir" + i.ID[1:] }

func (i *Instance) render() object {
	o := object{
		"instanceId": i.ID, "instanceType": i.Type, "imageId": "ami-0123456789abcdef0", "launchTime": i.LaunchTime,
		"instanceState": i.renderState(), "placement": object{"availabilityZone": i.Zone}, "privateDnsName": "", "dnsName": "",
		"hibernationOptions": object{"configured": i.Hibernation}, "tagSet": tagList(i.Tags, "key", "value"),
	}
	if i.State != Terminated {
		o["privateDnsName"], o["privateIpAddress"], o["vpcId"] = i.PrivateDNS, i.PrivateIP, DefaultVPC
	}
	if i.StateReason != "" {
		o["stateReason"] = object{"code": i.StateReason, "message": i.StateReason + ": " + reasonTexts[i.StateReason]}
	}
	o["instanceLifecycle"] = unlessEmpty(i.purchase())
	if i.Spot {
		o["spotInstanceRequestId"] = i.spotRequestID()
	}
	if i.CapacityBlock != "" {
		o["capacityReservationId"], o["capacityBlockId"] = i.CapacityBlock, blockID(i.CapacityBlock)
	}
	return o
}

// purchase is EC2's InstanceLifecycle, which an on-demand instance lacks.
func (i *Instance) purchase() string {
	switch {
	case i.Spot:
		return "spot"
	case i.CapacityBlock != "":
		return "capacity-block"
	}
	return ""
}

func describeInstanceTags(c *Cloud, r *request) (object, error) {
	type tag struct{ id, key, value string }
	var all []tag
	for _, i := range c.instances.all {
		for key, value := range i.Tags {
			all = append(all, tag{i.ID, key, value})
		}
	}
	found, err := applyFilters(r, all, fields[tag]{"resource-id": func(t tag) []string { return []string{t.id} }})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(found, func(a, b tag) int { return strings.Compare(a.id+a.key, b.id+b.key) })
	return page(r, ec2Paging, "tagSet", found, func(t tag) object {
		return object{"resourceId": t.id, "resourceType": "instance", "key": t.key, "value": t.value}
	})
}

func describeSpotRequests(c *Cloud, r *request) (object, error) {
	spots := filter(c.instances.all, func(i *Instance) bool { return i.Spot })
	found, err := applyFilters(r, spots, fields[*Instance]{
		"instance-id": instanceID,
		"status-code": func(i *Instance) []string { return []string{i.SpotStatus} },
	})
	if err != nil {
		return nil, err
	}
	return page(r, ec2Paging, "spotInstanceRequestSet", found, func(i *Instance) object {
		state := "active"
		if strings.HasPrefix(i.SpotStatus, "instance-terminated") {
			state = "closed"
		} else if strings.HasPrefix(i.SpotStatus, "instance-stopped") {
			state = "disabled"
		}
		return object{
			"spotInstanceRequestId": i.spotRequestID(), "instanceId": i.ID, "state": state,
			"status": object{"code": i.SpotStatus, "updateTime": i.SpotUpdated},
		}
	})
}

func describeInstanceStatus(c *Cloud, r *request) (object, error) {
	if n := len(r.list("InstanceId.%d")); n > 100 {
		return nil, badRequest("InvalidRequest", "%d exceeds the maximum number of instance IDs that can be specified (100).", n)
	}
	events := map[string][]*Maintenance{}
	for _, m := range c.maintenance.all {
		for _, id := range m.Instances {
			events[id] = append(events[id], m)
		}
	}
	found, err := c.namedInstances(r)
	if err == nil {
		found, err = applyFilters(r, found, fields[*Instance]{
			"instance-state-name": instanceState,
			"event.code": func(i *Instance) (codes []string) {
				for _, m := range events[i.ID] {
					codes = append(codes, m.Code)
				}
				return codes
			},
		})
	}
	if err != nil {
		return nil, err
	}
	found = filter(found, func(i *Instance) bool { return i.State == Running })
	p := ec2Paging
	p.usual = 1000
	return page(r, p, "instanceStatusSet", found, func(i *Instance) object {
		return object{"instanceId": i.ID, "availabilityZone": i.Zone, "instanceState": i.renderState(), "eventsSet": each(events[i.ID], (*Maintenance).render)}
	})
}

func (m *Maintenance) render() object {
	return object{"instanceEventId": m.id, "code": m.Code, "description": m.description(), "notBefore": m.NotBefore, "notAfter": m.NotAfter}
}
