apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata:
  name: aws-ec2
spec:
  type: oci
  url: oci://public.ecr.aws/aws-ec2/helm
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: nth
spec:
  chart:
    spec:
      chart: aws-node-termination-handler
      sourceRef:
        kind: HelmRepository
        name: aws-ec2
  values:
    enableSqsTerminationDraining: true
    queueURL: https://sqs.eu-north-1.amazonaws.com/123456789012/nth
    managedTag: example.com/drain
  valuesFrom:
    - kind: Secret
      name: slack
      valuesKey: url
      targetPath: webhookURL
