# Lets Kustomize, Argo CD and Flux take this directory, and nothing in it but rbac.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
# The admission policy must come before the binding that it confines.
sortOptions:
  order: fifo
