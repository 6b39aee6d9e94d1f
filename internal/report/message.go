package report

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/notice"
	"lastcall/internal/nth"
	"lastcall/internal/webhook"
)

// message sends to the webhook beside the drain, after the messages before it.
func (s *Recorder) message(n notice.Notice, stage, description string, r Result) {
	if s.reporter.webhook == nil {
		return
	}
	k := s.known()
	m := webhook.Message{
		Stage: stage, Cluster: k.Instance.Cluster, Outcome: string(r.Outcome), Reason: r.Reason,
		NodeMetadata: s.metadata(k),
		EventID:      nth.EventID(n), Kind: nth.Kind(n), Monitor: nth.Monitor(n), Description: description,
		StartTime: n.Time, EndTime: n.End, AutoScalingGroupName: k.Instance.Group, IsManaged: true,
		NodeName: k.Node.Name, ProviderID: k.Node.Spec.ProviderID, NodeLabels: k.Node.Labels,
		InProgress: stage == "started", NodeProcessed: stage == "finished",
	}
	if n.Kind.Scheduled() {
		m.StartTime, m.State = n.Start, map[bool]string{false: "active", true: "canceled"}[n.Withdrawn]
	}
	if r.Pods != nil {
		m.Evicted, m.Overridden, m.LeftBehind = r.Pods.Evicted, r.Pods.Overridden, r.Pods.LeftBehind
		for _, note := range r.Pods.Notes {
			m.Notes = append(m.Notes, note.String())
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	m.Pods = s.pods
	s.send(m)
}

// inOrder returns the function that sends a message, whose callers hold the lock.
func (s *Recorder) inOrder(ctx context.Context) func(webhook.Message) {
	var last chan struct{}
	return func(m webhook.Message) {
		previous, sent := last, make(chan struct{})
		last = sent
		s.sending.Go(func() {
			defer close(sent)
			if previous != nil {
				<-previous
			}
			if err := s.reporter.webhook.Send(ctx, m); err != nil {
				s.Log().Warn("webhook not sent", KeyError, err)
			}
		})
	}
}

// metadata describes the instance, from its node's labels where EC2 did not.
func (s *Recorder) metadata(k Subject) webhook.NodeMetadata {
	i, labels := k.Instance, k.Node.Labels
	return webhook.NodeMetadata{
		AccountId: i.Account, InstanceID: i.ID, InstanceLifeCycle: i.Lifecycle, Region: s.reporter.region,
		InstanceType:     cmp.Or(i.Type, labels[corev1.LabelInstanceTypeStable]),
		AvailabilityZone: cmp.Or(i.Zone, labels[corev1.LabelTopologyZone]),
		LocalHostname:    cmp.Or(i.PrivateDNS, k.Node.Name), LocalIP: i.PrivateIP, PublicHostname: i.PublicDNS, PublicIP: i.PublicIP,
	}
}

func nodeAnnotations(m webhook.NodeMetadata) map[string]string {
	return map[string]string{
		"account-id": m.AccountId, "availability-zone": m.AvailabilityZone, "region": m.Region,
		"instance-id": m.InstanceID, "instance-life-cycle": m.InstanceLifeCycle, "instance-type": m.InstanceType,
		"local-hostname": m.LocalHostname, "local-ipv4": m.LocalIP, "public-hostname": m.PublicHostname, "public-ipv4": m.PublicIP,
	}
}
