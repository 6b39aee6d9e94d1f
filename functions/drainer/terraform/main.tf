# Lastcall for one account and region: what template.yaml deploys, as Terraform's own resources.

terraform {
  required_version = ">= 1.7"
  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

locals {
  function = local.resources.Drainer.Properties
}

resource "aws_lambda_function" "this" {
  function_name    = var.name
  description      = local.function.Description
  filename         = "${local.release}/function.zip"
  source_code_hash = filebase64sha256("${local.release}/function.zip")
  handler          = local.function.Handler
  runtime          = local.function.Runtime
  architectures    = [local.settings.Architecture]
  memory_size      = local.settings.MemorySize
  timeout          = local.function.Timeout
  role             = aws_iam_role.this.arn
  tags             = var.tags

  environment {
    variables = local.environment
  }

  logging_config {
    log_group  = aws_cloudwatch_log_group.this.name
    log_format = local.function.LoggingConfig.LogFormat
  }

  tracing_config {
    mode = local.conditions.HasTracing ? "Active" : "PassThrough"
  }

  # Two empty lists mean no VPC.
  vpc_config {
    subnet_ids         = compact(split(",", local.settings.SubnetIds))
    security_group_ids = compact(split(",", local.settings.SecurityGroupIds))
  }

  depends_on = [aws_iam_role_policy.this]
}

# A long drain hands itself on more often than loop detection allows.
resource "aws_lambda_function_recursion_config" "this" {
  count          = local.conditions.DetectsLoops ? 1 : 0
  function_name  = aws_lambda_function.this.function_name
  recursive_loop = "Allow"
}

resource "aws_lambda_function_event_invoke_config" "this" {
  function_name                = aws_lambda_function.this.function_name
  maximum_retry_attempts       = local.function.EventInvokeConfig.MaximumRetryAttempts
  maximum_event_age_in_seconds = local.function.EventInvokeConfig.MaximumEventAgeInSeconds

  destination_config {
    on_failure {
      destination = aws_sqs_queue.failed_events.arn
    }
  }
}

resource "aws_cloudwatch_log_group" "this" {
  name              = local.log_group
  retention_in_days = local.settings.LogRetentionDays
  tags              = var.tags
}

resource "aws_sqs_queue" "failed_events" {
  name                      = local.queue
  message_retention_seconds = local.resources.FailedEvents.Properties.MessageRetentionPeriod
  sqs_managed_sse_enabled   = local.resources.FailedEvents.Properties.SqsManagedSseEnabled
  tags                      = var.tags
}
