variable "name" {
  description = "The name of the pool, and of its role, template and group."
  type        = string
}

variable "cluster_name" {
  description = "An IPv4 EKS cluster that accepts access entries."
  type        = string
}

variable "subnet_ids" {
  description = "Subnets of the cluster's VPC from which EventBridge and S3 can be reached."
  type        = list(string)
}

variable "shim_policy_arn" {
  description = "The Lastcall module's output shim_policy_arn, or the stack's ShimPolicyArn."
  type        = string
}

variable "shim_bucket" {
  description = "The bucket given to make upload-shims."
  type        = string
}

variable "shim_script" {
  description = "The path of the linux.sh that make user-data wrote."
  type        = string
}

variable "image_id" {
  description = "An EKS AL2023 image. By default, the recommended x86_64 one for the cluster's version."
  type        = string
  default     = null
}

variable "instance_types" {
  description = "Types of like size. More of them mean fewer interruptions."
  type        = list(string)
  default     = ["m6i.large", "m6a.large", "m7i.large", "m7a.large"]
}

variable "min_size" {
  description = "The fewest nodes."
  type        = number
  default     = 2
}

variable "max_size" {
  description = "The most nodes."
  type        = number
  default     = 10
}

variable "on_demand_base" {
  description = "How many nodes are on-demand. The rest are spot."
  type        = number
  default     = 0
}

variable "cpu_target" {
  description = "The average CPU percentage to scale to. Leave it unset if Cluster Autoscaler sizes the pool."
  type        = number
  default     = null
}
