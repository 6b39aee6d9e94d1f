locals {
  role = local.resources.Role.Properties

  # A policy, a statement or an action may be an !If whose else is nothing.
  policies = {
    for p in local.role.Policies : try(p[1], p).PolicyName => try(p[1], p).PolicyDocument
    if(can(p[0]) ? local.conditions[p[0]] : true)
  }
  documents = {
    for name, document in local.policies : name => jsonencode(merge(document, {
      Statement = [
        for s in [for s in document.Statement : try(s[1], s) if(can(s[0]) ? local.conditions[s[0]] : true)] : merge(s, {
          Action   = [for a in s.Action : try(a[1], a) if(can(a[0]) ? local.conditions[a[0]] : true)]
          Resource = lookup(local.values, s.Resource, s.Resource)
        })
      ]
    })) if can(document.Statement)
  }

  # A document that is text has settings in it.
  texts = {
    for name, text in local.policies : name => join("", [
      for piece in regexall(local.pieces, text) : lookup({ for name, value in local.settings : "$${${name}}" => value }, piece, piece)
    ]) if !can(text.Statement)
  }
}

resource "aws_iam_role" "this" {
  # Roles share one namespace across regions.
  name                 = coalesce(local.settings.RoleName, "${var.name}-${local.region}")
  description          = local.role.Description
  assume_role_policy   = jsonencode(local.role.AssumeRolePolicyDocument)
  permissions_boundary = local.conditions.HasBoundary ? local.settings.PermissionsBoundary : null
  tags                 = var.tags

  # The function waits for its role, so a bad setting never reaches it.
  lifecycle {
    precondition {
      condition     = length(local.problems) == 0
      error_message = "Bad settings: ${join("; ", local.problems)}."
    }
  }
}

resource "aws_iam_role_policy" "this" {
  for_each = merge(local.documents, local.texts)
  name     = each.key
  role     = aws_iam_role.this.name
  policy   = each.value
}

resource "aws_eks_access_entry" "this" {
  for_each          = setsubtract(coalesce(var.access_entry_clusters, var.cluster_names), ["*"])
  cluster_name      = each.key
  principal_arn     = aws_iam_role.this.arn
  kubernetes_groups = local.resources.AccessEntry.Properties.KubernetesGroups
  tags              = var.tags
}

resource "aws_iam_policy" "shim" {
  name        = "${var.name}-shim-${local.region}"
  description = local.resources.ShimPolicy.Properties.Description
  policy      = jsonencode(local.resources.ShimPolicy.Properties.PolicyDocument)
  tags        = var.tags
}

resource "aws_sqs_queue_policy" "failed_events" {
  queue_url = aws_sqs_queue.failed_events.url
  policy = jsonencode(merge(local.resources.FailedEventsPolicy.Properties.PolicyDocument, {
    Statement = [
      for s in local.resources.FailedEventsPolicy.Properties.PolicyDocument.Statement : merge(s, { Resource = local.references[s.Resource] })
    ]
  }))
}
