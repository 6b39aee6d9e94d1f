variable "cluster_names" {
  description = "The EKS clusters to serve, or [\"*\"] for all."
  type        = list(string)
}

variable "name" {
  description = "The function's name, with which every other name starts."
  type        = string
  default     = "lastcall"

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,39}$", var.name))
    error_message = "The name starts with a letter, and has at most 40 letters, digits and hyphens."
  }
}

variable "settings" {
  description = "The template's parameters by name, as in { RebalanceAction = \"cordon\" }. One that is left out has its default."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "secret_settings" {
  description = "The parameters that the template hides, such as WebhookURL. No plan shows them, but the state holds them: WebhookURLFrom avoids that."
  type        = map(string)
  default     = {}
  nullable    = false
  sensitive   = true
}

variable "access_entry_clusters" {
  description = "The clusters in which to create the function's access entry. By default, all that cluster_names names."
  type        = list(string)
  default     = null
}

variable "release" {
  description = "The directory of an unpacked release archive. By default, the one that this module came in."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for every resource that takes them."
  type        = map(string)
  default     = {}
}
