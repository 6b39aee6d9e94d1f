package cloud

import (
	"fmt"
	"maps"
	"strings"
)

func (r *request) tags() map[string]string {
	tags := map[string]string{}
	for n, key := range r.list("Tag.%d.Key") {
		tags[key] = r.get(fmt.Sprintf("Tag.%d.Value", n+1))
	}
	return tags
}

func tagScope(c *Cloud, r *request) (string, keys) {
	id, k := r.get("ResourceId.1"), keys{}
	for key, value := range r.tags() {
		k["aws:requesttag/"+strings.ToLower(key)] = []string{value}
		k["aws:tagkeys"] = append(k["aws:tagkeys"], key)
	}
	if i := c.instances.byName[id]; i != nil {
		for key, value := range i.Tags {
			k["aws:resourcetag/"+strings.ToLower(key)] = []string{value}
		}
	}
	return c.ARN("ec2", "instance/"+id), k
}

func createTags(c *Cloud, r *request) (object, error) {
	id := r.get("ResourceId.1")
	i := c.instances.byName[id]
	switch {
	case r.params.Has("ResourceId.2"):
		return nil, badRequest("InvalidParameterValue", "The stand-in tags one instance at a time.")
	case i == nil:
		return nil, badRequest("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", id)
	}
	maps.Copy(i.Tags, r.tags())
	return object{"return": true}, nil
}
