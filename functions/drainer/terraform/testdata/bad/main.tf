module "bad" {
  source        = "../../release/terraform"
  cluster_names = ["prod-*"]
  settings = {
    ClusterNames = "other"
    MemorySize   = 64
    SpotAction   = "evict"
    SpotActoin   = "drain"
    SubnetIds    = "subnet-1"
    VolumeWait   = 120
    WebhookURL   = "https://example.com/hunter2"
  }
  secret_settings = { DryRun = "hunter2" }
}
