package cloud

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

var (
	targetGroupOperations = map[string]operation{
		"DescribeTargetGroups": {run: describeTargetGroups},
		"DescribeTargetHealth": {run: describeTargetHealth},
	}
	classicOperations = map[string]operation{"DescribeInstanceHealth": {run: describeInstanceHealth}}
	taggingOperations = map[string]operation{"GetResources": {run: getResources}}

	balancerPaging = paging{size: "PageSize", token: "Marker", next: "NextMarker", usual: 400, fewest: 1, utmost: 400}
)

// family is how one of the two load balancing APIs names its resources.
type family struct {
	classic bool
	missing apiError
}

var (
	targetGroups = family{false, apiError{400, "TargetGroupNotFound", "One or more target groups not found"}}
	classics     = family{true, apiError{400, "LoadBalancerNotFound", "There is no ACTIVE Load Balancer with that name"}}
)

func (b *balancer) id() string {
	if b.Classic {
		return b.Name
	}
	return b.arn
}

// find returns the named balancers, or all. One unknown name fails the call.
func (f family) find(c *Cloud, ids ...string) ([]*balancer, error) {
	if len(ids) > 20 {
		return nil, invalid("You cannot specify more than 20 resources at a time")
	}
	found := filter(c.balancers.all, func(b *balancer) bool { return b.Classic == f.classic && !b.deleted() && among(ids, b.id()) })
	if len(found) < len(ids) {
		return nil, &f.missing
	}
	return found, nil
}

// held lists the targets that are registered or still draining.
func (b *balancer) held() []string {
	return filter(slices.Sorted(maps.Keys(b.targets)), func(id string) bool {
		held, _ := b.holds(id)
		return held
	})
}

func describeTargetGroups(c *Cloud, r *request) (object, error) {
	found, err := targetGroups.find(c, r.list("TargetGroupArns.member.%d")...)
	if err != nil {
		return nil, err
	}
	return page(r, balancerPaging, "TargetGroups", found, func(b *balancer) object {
		o := object{"TargetGroupArn": b.arn, "TargetGroupName": b.Name, "VpcId": b.VPC, "TargetType": b.TargetType, "Protocol": "TCP", "Port": nodePort}
		if !b.Unattached {
			o["LoadBalancerArns"] = []any{c.ARN("elasticloadbalancing", "loadbalancer/net/"+b.Name+"/0123456789abcdef")}
		}
		return o
	})
}

// nodePort is the port of every target.
const nodePort = 30080

func describeTargetHealth(c *Cloud, r *request) (object, error) {
	found, err := targetGroups.find(c, r.get("TargetGroupArn"))
	if err != nil {
		return nil, err
	}
	b := found[0]
	return object{"TargetHealthDescriptions": each(b.held(), func(id string) object {
		health := object{"State": "healthy"}
		_, draining := b.holds(id)
		switch i := c.instances.byName[id]; {
		case draining:
			health = object{"State": "draining", "Reason": "Target.DeregistrationInProgress"}
		case b.Unattached:
			health = object{"State": "unused", "Reason": "Target.NotInUse"}
		case i != nil && i.State != Running:
			health = object{"State": "unused", "Reason": "Target.InvalidState"}
		}
		return object{"Target": object{"Id": id, "Port": nodePort}, "TargetHealth": health}
	})}, nil
}

func describeInstanceHealth(c *Cloud, r *request) (object, error) {
	found, err := classics.find(c, r.get("LoadBalancerName"))
	if err != nil {
		return nil, err
	}
	b := found[0]
	return object{"InstanceStates": each(b.held(), func(id string) object {
		state, description := "InService", "N/A"
		_, draining := b.holds(id)
		switch i := c.instances.byName[id]; {
		case draining:
			description = "Instance deregistration currently in progress."
		case i != nil && i.State != Running:
			state, description = "OutOfService", "Instance is in "+i.State+" state."
		}
		return object{"InstanceId": id, "State": state, "Description": description}
	})}, nil
}

// getResources knows only balancers. A resource must pass every tag filter, and any type filter.
func getResources(c *Cloud, r *request) (object, error) {
	types := r.list("ResourceTypeFilters.%d")
	found := filter(c.balancers.all, func(b *balancer) bool {
		kind, _, _ := strings.Cut(strings.TrimPrefix(b.arn, c.ARN("elasticloadbalancing", "")), "/")
		return len(b.Tags) > 0 && (among(types, "elasticloadbalancing") || among(types, "elasticloadbalancing:"+kind))
	})
	for n, key := range r.list("TagFilters.%d.Key") {
		wanted := r.list(fmt.Sprintf("TagFilters.%d.Values.%%d", n+1))
		found = filter(found, func(b *balancer) bool {
			value, tagged := b.Tags[key]
			return tagged && among(wanted, value)
		})
	}
	p := paging{size: "ResourcesPerPage", token: "PaginationToken", usual: 50, fewest: 1, utmost: 100}
	answer, err := page(r, p, "ResourceTagMappingList", found, func(b *balancer) object {
		return object{"ResourceARN": b.arn, "Tags": tagList(b.Tags, "Key", "Value")}
	})
	if err == nil && answer[p.token] == nil {
		answer[p.token] = "" // this API ends with an empty token, not with none
	}
	return answer, err
}
