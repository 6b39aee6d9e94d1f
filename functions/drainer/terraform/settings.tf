locals {
  parameters = local.template.Parameters
  hidden     = [for name, parameter in local.parameters : name if lookup(parameter, "NoEcho", false)]
  defaults   = { for name, parameter in local.parameters : name => tostring(lookup(parameter, "Default", "")) }
  given      = { for name, value in var.settings : name => value == null ? lookup(local.defaults, name, "") : value }
  settings   = merge(local.defaults, local.given, { ClusterNames = join(",", var.cluster_names) })

  # The names of secrets are no secret.
  secret_names = nonsensitive(sensitive(keys(var.secret_settings)))
  environment = {
    for variable, name in local.resources.Drainer.Properties.Environment.Variables :
    variable => contains(local.secret_names, name) ? var.secret_settings[name] : local.settings[name] if name != ""
  }

  # What CloudFormation would refuse. No message repeats a value, so a sensitive one need not hide them.
  problems = nonsensitive(sensitive(compact(concat(
    [for name in keys(var.settings) : "${name} is not a setting" if !contains(keys(local.parameters), name)],
    [for name in keys(var.settings) : "${name} belongs in secret_settings" if contains(local.hidden, name)],
    [for name in local.secret_names : "${name} is not one of the secret settings ${join(", ", local.hidden)}" if !contains(local.hidden, name)],
    [for name in keys(var.settings) : "${name} is given with cluster_names and access_entry_clusters" if contains(["ClusterNames", "AccessEntryCluster"], name)],
    [
      for name, p in local.parameters :
      contains([for value in p.AllowedValues : tostring(value)], local.settings[name]) ? "" : "${name} must be one of ${join(", ", p.AllowedValues)}"
      if can(p.AllowedValues)
    ],
    [
      for name, p in local.parameters :
      length(regexall("^(?:${p.AllowedPattern})$", local.settings[name])) > 0 ? "" : "${name} ${lookup(p, "ConstraintDescription", "is malformed")}"
      if can(p.AllowedPattern)
    ],
    [
      for name, p in local.parameters :
      try(local.settings[name] >= lookup(p, "MinValue", local.settings[name]) && local.settings[name] <= lookup(p, "MaxValue", local.settings[name]), false) ? "" : "${name} must be a number within its limits"
      if p.Type == "Number"
    ],
    [(local.settings.SubnetIds == "") == (local.settings.SecurityGroupIds == "") ? "" : "SubnetIds and SecurityGroupIds go together"],
  ))))
}
