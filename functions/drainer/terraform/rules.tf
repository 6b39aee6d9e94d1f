locals {
  events = { for name, event in local.function.Events : name => event.Properties }

  # A hook's pattern is an !If on GroupPrefixes, whose first branch is for all groups.
  group_filter = { detail = { AutoScalingGroupName = [for prefix in split(",", local.settings.GroupPrefixes) : { prefix = prefix }] } }
  patterns = {
    for name, event in local.events : name => (
      !can(event.Pattern[0]) ? jsonencode(event.Pattern) :
      local.conditions[event.Pattern[0]] ? jsonencode(event.Pattern[1]) : jsonencode(merge(event.Pattern[1], local.group_filter))
    ) if can(event.Pattern)
  }
}

resource "aws_cloudwatch_event_rule" "this" {
  for_each            = local.events
  name                = "${var.name}-${each.key}"
  event_pattern       = lookup(local.patterns, each.key, null)
  schedule_expression = lookup(each.value, "Schedule", null)
  state               = can(each.value.State) ? each.value.State[local.conditions[each.value.State[0]] ? 1 : 2] : "ENABLED"
  tags                = var.tags
}

resource "aws_lambda_permission" "this" {
  for_each      = local.events
  statement_id  = each.key
  function_name = aws_lambda_function.this.function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.this[each.key].arn
}

resource "aws_cloudwatch_event_target" "this" {
  for_each  = local.events
  rule      = aws_cloudwatch_event_rule.this[each.key].name
  target_id = "lastcall"
  arn       = aws_lambda_function.this.arn
  input     = lookup(each.value, "Input", null)

  dynamic "dead_letter_config" {
    for_each = try([each.value.DeadLetterConfig], [])
    content {
      arn = aws_sqs_queue.failed_events.arn
    }
  }

  dynamic "retry_policy" {
    for_each = try([each.value.RetryPolicy], [])
    content {
      maximum_event_age_in_seconds = retry_policy.value.MaximumEventAgeInSeconds
      # EventBridge's default. The provider would send none as zero.
      maximum_retry_attempts = 185
    }
  }

  # No event comes before the function can see to it, so a first apply sets off no alarm.
  depends_on = [
    aws_lambda_permission.this,
    aws_lambda_function_event_invoke_config.this,
    aws_lambda_function_recursion_config.this,
    aws_sqs_queue_policy.failed_events,
    aws_eks_access_entry.this,
  ]
}
