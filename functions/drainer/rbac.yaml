# What Lastcall may do in a cluster. The function's access entry puts it in the
# group "lastcall".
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
# Replacement first. Patching a pod can change its image, so this role grants
# nothing until a namespace binds it, and is never bound cluster-wide:
#
#   kubectl -n NAMESPACE create rolebinding lastcall-replace-first \
#     --clusterrole lastcall-replace-first --group lastcall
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
