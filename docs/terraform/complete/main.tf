# One apply for an existing cluster: Lastcall, its rights in the cluster, and a pool that it drains.

terraform {
  required_version = ">= 1.7"
  required_providers {
    aws        = { source = "registry.terraform.io/hashicorp/aws" }
    kubernetes = { source = "registry.terraform.io/hashicorp/kubernetes" }
  }
}

data "aws_eks_cluster" "this" {
  name = var.cluster_name
}

data "aws_eks_cluster_auth" "this" {
  name = var.cluster_name
}

provider "kubernetes" {
  host                   = data.aws_eks_cluster.this.endpoint
  cluster_ca_certificate = base64decode(data.aws_eks_cluster.this.certificate_authority[0].data)
  token                  = data.aws_eks_cluster_auth.this.token
}

module "lastcall" {
  source = "../../../functions/drainer/terraform"

  release       = var.release
  cluster_names = [var.cluster_name]
  settings      = var.settings
}

module "rbac" {
  source = "../../../functions/drainer/terraform/rbac"

  release = var.release
}

module "workers" {
  source = "./.."

  name            = "${var.cluster_name}-spot"
  cluster_name    = var.cluster_name
  subnet_ids      = var.subnet_ids
  image_id        = var.image_id
  cpu_target      = var.cpu_target
  shim_policy_arn = module.lastcall.shim_policy_arn
  shim_bucket     = var.shim_bucket
  shim_script     = var.shim_script
}
