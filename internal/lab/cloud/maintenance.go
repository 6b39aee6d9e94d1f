package cloud

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// Maintenance is an AWS Health scheduled change. Nothing happens to the
// machines when its window opens: the test reboots or stops them.
type Maintenance struct {
	Instances []string
	Code      string // system-reboot (the default), instance-reboot, system-maintenance, instance-retirement or instance-stop
	NotBefore time.Time
	NotAfter  time.Time // optional

	id       string
	finished string // Completed or Canceled
}

var healthCodes = map[string]string{
	"system-reboot":       "AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED",
	"instance-reboot":     "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED",
	"system-maintenance":  "AWS_EC2_INSTANCE_NETWORK_MAINTENANCE_SCHEDULED",
	"instance-retirement": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
	"instance-stop":       "AWS_EC2_INSTANCE_STOP_SCHEDULED",
}

// ScheduleMaintenance announces a change and returns its instance-event ID.
func (c *Cloud) ScheduleMaintenance(m Maintenance) string {
	defer c.lock()()
	m.id, m.Code, m.Instances = "instance-event-0"+randomHex(16), cmp.Or(m.Code, "system-reboot"), slices.Clone(m.Instances)
	if healthCodes[m.Code] == "" {
		panic("cloud: unknown maintenance code " + m.Code)
	}
	c.maintenance.add(m.id, &m)
	c.announce(&m)
	return m.id
}

// MoveMaintenance gives a change a new window.
func (c *Cloud) MoveMaintenance(id string, notBefore, notAfter time.Time) {
	c.revise(id, func(m *Maintenance) { m.NotBefore, m.NotAfter = notBefore, notAfter })
}

// CancelMaintenance calls a change off.
func (c *Cloud) CancelMaintenance(id string) {
	c.revise(id, func(m *Maintenance) { m.finished = "Canceled" })
}

// CompleteMaintenance marks a change as done.
func (c *Cloud) CompleteMaintenance(id string) {
	c.revise(id, func(m *Maintenance) { m.finished = "Completed" })
}

func (c *Cloud) revise(id string, edit func(*Maintenance)) {
	defer c.lock()()
	m := c.maintenance.must(id)
	edit(m)
	c.announce(m)
}

func (m *Maintenance) description() string {
	text := "Scheduled " + m.Code
	if m.finished != "" {
		return "[" + m.finished + "] " + text
	}
	return text
}

func (c *Cloud) announce(m *Maintenance) {
	now, code := time.Now(), healthCodes[m.Code]
	status, entityStatus := "upcoming", "PENDING"
	if m.finished != "" {
		status, entityStatus = "closed", "RESOLVED"
	} else if now.After(m.NotBefore) {
		status = "open"
	}
	var entities []object
	for _, id := range m.Instances {
		entities = append(entities, object{"entityValue": c.instances.must(id).ID, "status": entityStatus})
	}
	detail := object{
		"eventArn": "arn:aws:health:" + region + "::event/EC2/" + code + "/" + code + "_" + m.id[len(m.id)-16:],
		"service":  "EC2", "eventTypeCode": code, "eventTypeCategory": "scheduledChange", "eventScopeCode": "ACCOUNT_SPECIFIC",
		"communicationId": randomHex(40) + "-1", "statusCode": status, "eventRegion": region,
		"startTime": m.NotBefore.UTC().Format(http.TimeFormat), "lastUpdatedTime": now.UTC().Format(http.TimeFormat),
		"eventDescription": []object{{"language": "en_US", "latestDescription": m.description()}},
		"affectedEntities": entities, "affectedAccount": account, "page": "1", "totalPages": "1", "backupEvent": "false",
	}
	if !m.NotAfter.IsZero() {
		detail["endTime"] = m.NotAfter.UTC().Format(http.TimeFormat)
	}
	c.emit("aws.health", "AWS Health Event", now, m.Instances, detail)
}
