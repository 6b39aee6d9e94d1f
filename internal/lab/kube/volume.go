package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const csiDriver = "ebs.csi.aws.com"

func volumeName(namespace, claim string) string { return "pv-" + namespace + "-" + claim }

func claimSpec() corev1.PersistentVolumeClaimSpec {
	return corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}
}

// addClaim makes a claim and the volume that it is bound to.
func (t *Tenant) addClaim(ctx context.Context, name string) error {
	core, spec := t.Plane.Client.CoreV1(), claimSpec()
	spec.VolumeName = volumeName(t.Namespace, name)
	if err := create(ctx, core.PersistentVolumes(), &corev1.PersistentVolume{
		ObjectMeta: t.meta(spec.VolumeName),
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: spec.AccessModes, Capacity: spec.Resources.Requests,
			ClaimRef:               &corev1.ObjectReference{Namespace: t.Namespace, Name: name},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csiDriver, VolumeHandle: spec.VolumeName}},
		},
	}); err != nil {
		return err
	}
	return create(ctx, core.PersistentVolumeClaims(t.Namespace), &corev1.PersistentVolumeClaim{
		Name: name, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
		Spec: spec,
	})
}

// attachments are what the pod's claims need on its node.
func (p *process) attachments() (all []*storagev1.VolumeAttachment) {
	for _, v := range p.pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		volume := volumeName(p.pod.Namespace, v.PersistentVolumeClaim.ClaimName)
		all = append(all, &storagev1.VolumeAttachment{
			ObjectMeta: p.machine.tenant.meta(volume + "-" + string(p.pod.UID)),
			Spec: storagev1.VolumeAttachmentSpec{
				Attacher: csiDriver, NodeName: p.pod.Spec.NodeName,
				Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume},
			},
		})
	}
	return all
}

func (p *process) attachVolumes() {
	k := p.machine.tenant.kubelet
	for _, attachment := range p.attachments() {
		p.calls.add(k.alive, func(ctx context.Context) error {
			api := k.client.StorageV1().VolumeAttachments()
			made, err := api.Create(ctx, attachment, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			made.Status.Attached = true
			_, err = api.UpdateStatus(ctx, made, metav1.UpdateOptions{})
			return err
		})
	}
}

func (p *process) detachVolumes() {
	k, attachments := p.machine.tenant.kubelet, p.attachments()
	if len(attachments) == 0 {
		return
	}
	p.next.set(k, p.duration(DetachAnnotation), func() {
		for _, attachment := range attachments {
			p.calls.add(k.alive, func(ctx context.Context) error {
				return k.client.StorageV1().VolumeAttachments().Delete(ctx, attachment.Name, metav1.DeleteOptions{})
			})
		}
	})
}
