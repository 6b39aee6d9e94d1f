# rbac.yaml in one cluster. Call it once for each, with that cluster's provider.

terraform {
  required_version = ">= 1.7"
  required_providers {
    kubernetes = {
      source  = "registry.terraform.io/hashicorp/kubernetes"
      version = ">= 2.30, < 4.0"
    }
  }
}

variable "release" {
  description = "The directory of an unpacked release archive. By default, the one that this module came in."
  type        = string
  default     = null
}

locals {
  documents = split("\n---\n", replace(file("${coalesce(var.release, "${path.module}/../..")}/rbac.yaml"), "\r", ""))
  objects   = { for object in [for text in local.documents : yamldecode(text)] : "${object.kind}/${object.metadata.name}" => object }
  held_back = [for key, object in local.objects : key if can(object.metadata.annotations["argocd.argoproj.io/sync-wave"])]
}

resource "kubernetes_manifest" "first" {
  for_each = { for key, object in local.objects : key => object if !contains(local.held_back, key) }
  manifest = each.value
}

# The right to patch pods comes after the admission policy that confines it, and goes before it.
resource "kubernetes_manifest" "last" {
  for_each   = { for key in local.held_back : key => local.objects[key] }
  manifest   = each.value
  depends_on = [kubernetes_manifest.first]
}
