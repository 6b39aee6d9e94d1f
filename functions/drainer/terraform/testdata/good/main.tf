# module_test.go gives the template the same parameters.

terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "changed" {
  description = "A value other than the default for each setting that has a list of values."
  type        = map(string)
}

provider "aws" {
  alias  = "china"
  region = "cn-north-1"
}

provider "aws" {
  alias  = "gov"
  region = "us-gov-west-1"
}

# Its ARN is not known until it exists.
resource "aws_sns_topic" "pager" {
  name = "pager"
}

module "plain" {
  source        = "../../release/terraform"
  name          = "plain"
  cluster_names = ["a", "b"]
}

module "changed" {
  source        = "../../release/terraform"
  name          = "changed"
  cluster_names = ["*"]
  settings      = var.changed
}

# It has no access entry and no loop detection, so moto can make its targets too.
module "gov" {
  source                = "../../release/terraform"
  providers             = { aws = aws.gov }
  name                  = "gov"
  cluster_names         = ["a"]
  access_entry_clusters = []
}

module "china" {
  source        = "../../release/terraform"
  providers     = { aws = aws.china }
  name          = "china"
  cluster_names = ["a"]
}

module "wired" {
  source        = "../../release/terraform"
  name          = "wired"
  cluster_names = ["a"]
  settings = {
    AlarmTopic          = aws_sns_topic.pager.arn
    GroupPrefixes       = "prod-,batch-"
    LaunchReplacement   = true
    LaunchWait          = "0s"
    ManagedTag          = "ours"
    MemorySize          = 1024
    PermissionsBoundary = "arn:aws:iam::aws:policy/PowerUserAccess"
    RoleName            = "drainer"
    SecurityGroupIds    = "sg-1"
    SubnetIds           = "subnet-1,subnet-2"
    WebhookTemplateFrom = "arn:aws:ssm:eu-west-1:123456789012:parameter/message"
  }
  secret_settings = { WebhookURL = "https://example.com/hunter2" }
}
