# What Lastcall may do in a cluster. The function's access entry puts it in the
# group "lastcall". Needs Kubernetes 1.30 or later.
#
# RBAC cannot limit a patch to some fields, so this policy does. It comes first,
# and the binding that lets the group patch pods comes last.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall
spec:
  failurePolicy: Fail
  matchConstraints:
    # The defaults are spelled out, so that tools which compare see no drift.
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, nodes]
        scope: "*"
  matchConditions:
    - name: group
      expression: has(request.userInfo.groups) && 'lastcall' in request.userInfo.groups
  variables:
    # A policy sees a write after the mutating webhooks. If one of yours changes a
    # label or an annotation at every update, list its key here.
    - name: webhookKeys
      expression: "[]"

    - name: isPod
      expression: request.resource.resource == 'pods'
    - name: old
      expression: dyn(oldObject)
    - name: new
      expression: dyn(object)
    - name: oldLabels
      expression: variables.old.metadata.?labels.orValue({})
    - name: labels
      expression: variables.new.metadata.?labels.orValue({})
    - name: oldAnnotations
      expression: variables.old.metadata.?annotations.orValue({})
    - name: annotations
      expression: variables.new.metadata.?annotations.orValue({})
    - name: oldOwners
      expression: variables.old.metadata.?ownerReferences.orValue([])
    - name: owners
      expression: variables.new.metadata.?ownerReferences.orValue([])

    # The keys that the write adds, changes or removes.
    - name: changedLabels
      expression: >-
        (variables.labels.filter(k, variables.oldLabels[?k] != variables.labels[?k]) +
        variables.oldLabels.filter(k, !(k in variables.labels)))
        .filter(k, !(k in variables.webhookKeys))
    - name: changedAnnotations
      expression: >-
        (variables.annotations.filter(k, variables.oldAnnotations[?k] != variables.annotations[?k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations)))
        .filter(k, !(k in variables.webhookKeys))
    - name: changedMetadata
      expression: >-
        (variables.new.metadata.filter(k, variables.old.metadata[?k] != variables.new.metadata[?k]) +
        variables.old.metadata.filter(k, !(k in variables.new.metadata)))
        .filter(k, !(k in ['labels', 'annotations', 'generation', 'managedFields', 'resourceVersion']))
    - name: changedSpec
      expression: >-
        (variables.new.spec.filter(k, variables.old.spec[?k] != variables.new.spec[?k]) +
        variables.old.spec.filter(k, !(k in variables.new.spec)))

    # A pod is in its ReplicaSet while it has the hash label. Outside, it names the
    # ReplicaSet, whose own name is its Deployment's and the hash.
    - name: wasAttached
      expression: "'pod-template-hash' in variables.oldLabels"
    - name: attached
      expression: "'pod-template-hash' in variables.labels"
    - name: oldControllers
      expression: variables.oldOwners.filter(o, o.?controller.orValue(false))
    - name: controllers
      expression: variables.owners.filter(o, o.?controller.orValue(false))
    - name: replicaSet
      expression: >-
        !variables.wasAttached ? variables.oldAnnotations[?'lastcall/replica-set'].orValue('') :
        variables.oldControllers.exists(o, o.apiVersion == 'apps/v1' && o.kind == 'ReplicaSet') ? variables.oldControllers[0].name : ''
    - name: hash
      expression: string(variables.replicaSet).substring(string(variables.replicaSet).lastIndexOf('-') + 1)
  validations:
    - message: Lastcall may change no spec but a node's cordon and taints.
      reason: Forbidden
      expression: variables.changedSpec.all(k, !variables.isPod && k in ['unschedulable', 'taints'])
    - message: Lastcall may change no metadata but labels, annotations and a pod's controller.
      reason: Forbidden
      expression: variables.changedMetadata.all(k, variables.isPod && k == 'ownerReferences')

    - message: Lastcall may change only its own taints.
      reason: Forbidden
      expression: >-
        variables.isPod ||
        variables.old.spec.?taints.orValue([]).filter(t, !t.key.startsWith('aws-node-termination-handler/') && t.key != 'node.kubernetes.io/out-of-service') ==
        variables.new.spec.?taints.orValue([]).filter(t, !t.key.startsWith('aws-node-termination-handler/') && t.key != 'node.kubernetes.io/out-of-service')
    - message: Lastcall may change only its own labels and annotations of a node.
      reason: Forbidden
      expression: >-
        variables.isPod ||
        variables.changedAnnotations.all(k, k.startsWith('lastcall/')) &&
        variables.changedLabels.all(k, k.startsWith('lastcall/') ||
          k == 'node.kubernetes.io/exclude-from-external-load-balancers' &&
          variables.oldLabels[?k].orValue('lastcall') == 'lastcall' && variables.labels[?k].orValue('lastcall') == 'lastcall')

    - message: Of a pod's labels, Lastcall may only remove and restore its ReplicaSet's hash.
      reason: Forbidden
      expression: >-
        !variables.isPod || variables.changedLabels.all(k,
          k == 'pod-template-hash' && variables.replicaSet != '' && variables.wasAttached != variables.attached &&
          (variables.attached ? variables.labels[k] : variables.oldLabels[k]) == variables.hash &&
          (variables.attached || variables.annotations[?'lastcall/replica-set'].orValue('') == variables.replicaSet))
    - message: Of a pod's annotations, Lastcall may change only those that say where it was detached from.
      reason: Forbidden
      expression: >-
        !variables.isPod || variables.changedAnnotations.all(k,
          k in ['lastcall/replica-set', 'lastcall/detached-at', 'lastcall/ready-replicas'] &&
          (variables.attached ? !(k in variables.annotations) :
            variables.replicaSet != '' && variables.annotations[?'lastcall/replica-set'].orValue('') == variables.replicaSet))
    - message: Lastcall may only move a pod between its ReplicaSet and that one's Deployment.
      reason: Forbidden
      expression: >-
        !variables.isPod ||
        variables.oldOwners.filter(o, !(o in variables.oldControllers)) == variables.owners.filter(o, !(o in variables.controllers)) &&
        (variables.oldControllers.map(o, [o.apiVersion, o.kind, o.name, o.uid]) == variables.controllers.map(o, [o.apiVersion, o.kind, o.name, o.uid]) ||
          variables.replicaSet != '' && variables.controllers.exists(o, o.apiVersion == 'apps/v1' && (variables.attached ?
            !variables.wasAttached && o.kind == 'ReplicaSet' && o.name == variables.replicaSet :
            o.kind == 'Deployment' && o.name + '-' + variables.hash == variables.replicaSet)))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall
spec:
  policyName: lastcall
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall
rules:
  # Find the node, cordon it and keep the record on it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Delete is for a pod that is still blocked at its last call.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Wait for volumes to detach, except those that a staying pod has claimed.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # See which namespaces ask for replacement first.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  # See whether a Job has a retry left.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # Keep a node in its load balancers while it serves a Service's local traffic.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lastcall
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: lastcall
---
# Replacement first. Without the policy above, to patch a pod is to choose its image.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-replace-first
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [replicasets, deployments]
    verbs: [get]
---
# Keep this last. Argo CD sorts by kind, so a later wave holds it back until the
# policy is applied. Leave it out to bind the role in single namespaces instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-replace-first
  annotations:
    argocd.argoproj.io/sync-wave: "1"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lastcall-replace-first
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: lastcall
