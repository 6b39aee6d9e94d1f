output "function_name" {
  description = "The function."
  value       = aws_lambda_function.this.function_name
}

output "function_version" {
  description = "The release's version."
  value       = local.template.Outputs.Version.Value
}

output "role_arn" {
  description = "The role that each cluster must let in."
  value       = aws_iam_role.this.arn
}

output "shim_policy_arn" {
  description = "The policy to attach to the roles of nodes that run the shim."
  value       = aws_iam_policy.shim.arn
}

output "failed_events_url" {
  description = "The queue of events that could not be delivered or handled."
  value       = aws_sqs_queue.failed_events.url
}
