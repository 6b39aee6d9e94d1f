# Settings, rules, policies and alarms come from the release's template.yaml, so
# they are always those that its function was built for.

data "aws_partition" "this" {}
data "aws_region" "this" {}
data "aws_caller_identity" "this" {}

locals {
  release   = coalesce(var.release, "${path.module}/..")
  partition = data.aws_partition.this.partition
  region    = data.aws_region.this.region
  account   = data.aws_caller_identity.this.account_id

  # Worked out here, so that the first plan shows each policy in full.
  log_group = "/aws/lambda/${var.name}"
  queue     = "${var.name}-failed-events"
  references = {
    "AWS::Partition"         = local.partition
    "AWS::Region"            = local.region
    "AWS::AccountId"         = local.account
    "AWS::StackName"         = var.name
    "Drainer"                = var.name
    "Logs"                   = local.log_group
    "Logs.Arn"               = "arn:${local.partition}:logs:${local.region}:${local.account}:log-group:${local.log_group}:*"
    "FailedEvents.QueueName" = local.queue
    "FailedEvents.Arn"       = "arn:${local.partition}:sqs:${local.region}:${local.account}:${local.queue}"
  }

  # Cuts a text into placeholders and what lies between them.
  pieces = "\\$\\{[^}]*\\}|[^$]+|\\$"

  # yamldecode refuses CloudFormation's tags, so the text is rewritten first:
  #   !Sub arn:${AWS::Partition}:...   arn:aws:...
  #   !Equals [a, b]                   [Equals, a, b], and likewise Not, And and Or
  #   !If [condition, then, else]      [condition, then, else]
  #   !Ref Name, !GetAtt Name.Arn      Name, Name.Arn: keys of local.values
  substituted = join("", [
    for piece in regexall(local.pieces, file("${local.release}/template.yaml")) :
    lookup({ for name, value in local.references : "$${${name}}" => value }, piece, piece)
  ])
  template = yamldecode(replace(
    replace(local.substituted, "/!(Equals|Not|And|Or) \\[/", "[$1, "),
    "/!(Ref|GetAtt|Sub|If|Condition|Join|Split|Or)\\b/", ""
  ))
  resources = local.template.Resources
  values    = merge(local.references, local.settings)

  # A condition is a comparison, which Not may turn round, or And or Or of several.
  # And may also name conditions, which may name others in their turn, but no more.
  operands = {
    for name, c in local.template.Conditions : name => [[c], slice(c, 1, length(c))][contains(["And", "Or"], c[0]) ? 1 : 0]
  }
  named = {
    for name, c in local.template.Conditions : name => [for x in local.operands[name] : x if c[0] == "And" && !can(x[0])]
  }
  comparisons = {
    for name, operands in local.operands : name => [
      # [Equals, Name, value] or [Not, Equals, Name, value]
      for x in [for x in operands : flatten(x) if !contains(local.named[name], x)] :
      (local.values[x[length(x) - 2]] == tostring(x[length(x) - 1])) == { Equals = true, Not = false }[x[0]]
    ]
  }
  conditions = {
    for name, named in local.named : name => alltrue([
      for c in flatten([name, named, [for other in named : local.named[other]]]) :
      local.template.Conditions[c][0] == "Or" ? anytrue(local.comparisons[c]) : alltrue(local.comparisons[c])
    ])
  }
}
