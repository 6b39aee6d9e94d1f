apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: nth
spec:
  source:
    repoURL: public.ecr.aws/aws-ec2/helm
    chart: aws-node-termination-handler
    helm:
      values: |
        taintNode: false
        enableSqsTerminationDraining: true
        enableSpotInterruptionDraining: false
        webhookURL: ${SLACK_URL}
      parameters:
        - name: taintNode
          value: "true"
        - name: enableSqsTerminationDraining
          value: "false"
        - name: extraEnv[0].name
          value: TAINT_EFFECT
        - name: extraEnv[0].value
          value: NoExecute
