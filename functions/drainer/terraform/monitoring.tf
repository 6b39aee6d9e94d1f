locals {
  alarm_actions = compact([local.settings.AlarmTopic])
}

resource "aws_cloudwatch_metric_alarm" "this" {
  for_each = { for id, r in local.resources : id => r.Properties if r.Type == "AWS::CloudWatch::Alarm" && lookup(local.conditions, lookup(r, "Condition", ""), true) }

  alarm_name          = each.value.AlarmName
  alarm_description   = each.value.AlarmDescription
  alarm_actions       = local.alarm_actions
  ok_actions          = local.alarm_actions
  evaluation_periods  = each.value.EvaluationPeriods
  datapoints_to_alarm = lookup(each.value, "DatapointsToAlarm", null)
  comparison_operator = each.value.ComparisonOperator
  threshold           = each.value.Threshold
  treat_missing_data  = each.value.TreatMissingData
  tags                = var.tags

  # An alarm watches one metric, or else the queries below.
  namespace   = lookup(each.value, "Namespace", null)
  metric_name = lookup(each.value, "MetricName", null)
  dimensions  = can(each.value.Dimensions) ? { for d in each.value.Dimensions : d.Name => local.references[d.Value] } : null
  statistic   = lookup(each.value, "Statistic", null)
  period      = lookup(each.value, "Period", null)

  dynamic "metric_query" {
    for_each = try(each.value.Metrics, [])
    content {
      id          = metric_query.value.Id
      expression  = lookup(metric_query.value, "Expression", null)
      return_data = metric_query.value.ReturnData

      dynamic "metric" {
        for_each = try([metric_query.value.MetricStat], [])
        content {
          namespace   = metric.value.Metric.Namespace
          metric_name = metric.value.Metric.MetricName
          dimensions  = { for d in metric.value.Metric.Dimensions : d.Name => local.references[d.Value] }
          stat        = metric.value.Stat
          period      = metric.value.Period
        }
      }
    }
  }
}

resource "aws_cloudwatch_query_definition" "this" {
  for_each        = { for id, r in local.resources : id => r.Properties if r.Type == "AWS::Logs::QueryDefinition" }
  name            = each.value.Name
  log_group_names = [aws_cloudwatch_log_group.this.name]
  query_string    = each.value.QueryString
}

resource "aws_cloudwatch_dashboard" "this" {
  count          = local.conditions.HasDashboard ? 1 : 0
  dashboard_name = local.resources.Dashboard.Properties.DashboardName
  dashboard_body = local.resources.Dashboard.Properties.DashboardBody
}
