variable "release" {
  description = "The directory of an unpacked release archive."
  type        = string
}

variable "settings" {
  description = "Lastcall's settings by name."
  type        = map(string)
  default     = {}
}

variable "cluster_name" {
  description = "An IPv4 EKS cluster that accepts access entries."
  type        = string
}

variable "subnet_ids" {
  description = "Subnets of the cluster's VPC from which EventBridge and S3 can be reached."
  type        = list(string)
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

variable "cpu_target" {
  description = "The average CPU percentage to scale to. Leave it unset if Cluster Autoscaler sizes the pool."
  type        = number
  default     = null
}
