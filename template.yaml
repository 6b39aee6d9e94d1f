AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Lastcall drains EKS nodes before AWS takes them away.

# docs/settings.md says more about each parameter.
Parameters:
  # Which instances and hooks are ours
  ClusterNames:
    Description: The EKS clusters to serve, separated by commas, or * for all
    Type: String
    AllowedPattern: '^ *(\*|[0-9A-Za-z][\w-]{0,99})( *, *(\*|[0-9A-Za-z][\w-]{0,99}))* *$'
    ConstraintDescription: must be cluster names separated by commas, or *
  ClusterTags:
    Description: Tag keys that name an instance's cluster
    Type: String
    Default: aws:eks:cluster-name,eks:cluster-name,kubernetes.io/cluster/*,alpha.eksctl.io/cluster-name
  CheckTagBeforeDraining:
    Description: Act only where the instance or its group has ManagedTag
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  ManagedTag:
    Description: The tag key that marks an instance or a group as ours
    Type: String
    Default: aws-node-termination-handler/managed
    # It becomes part of a JSON policy.
    AllowedPattern: '^[^"\\]*$'
    ConstraintDescription: must be a tag key without quotes or backslashes
  HookNames:
    Description: The lifecycle hooks to keep alive and complete; * stands for any text
    Type: String
    Default: lastcall*,*node-termination-handler*,*node_termination_handler*
  AddHooks:
    Description: Give a tagged group the terminate hook that it lacks
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  LaunchReplacement:
    Description: At a spot warning, detach the instance so that its tagged group launches at once
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  GroupPrefixes:
    Description: Deliver hook events only for groups whose names start with one of these
    Type: String
    Default: ""
    # The prefixes become part of a JSON pattern, so they hold no quote or backslash.
    AllowedPattern: '^([^,"\\\s][^,"\\\t\r\n]*(,[^,"\\\s][^,"\\\t\r\n]*)*)?$'
    ConstraintDescription: must be prefixes without quotes or backslashes, separated by commas alone

  # What each notice leads to
  SpotAction:
    Description: The answer to a spot interruption warning
    Type: String
    Default: drain
    AllowedValues: [ignore, announce, cordon, drain]
  ReservationAction:
    Description: The answer to a capacity reservation interruption warning
    Type: String
    Default: drain
    AllowedValues: [ignore, announce, cordon, drain]
  TerminateAction:
    Description: The answer to a terminate hook
    Type: String
    Default: drain
    AllowedValues: [ignore, announce, cordon, drain]
  StateChangeAction:
    Description: The answer to an instance that is stopping or shutting down
    Type: String
    Default: drain
    AllowedValues: [ignore, announce, cordon, drain]
  RetirementAction:
    Description: The answer to a scheduled retirement
    Type: String
    Default: drain
    AllowedValues: [ignore, announce, cordon, drain]
  MaintenanceAction:
    Description: The answer to other scheduled maintenance
    Type: String
    Default: drain
    AllowedValues: [ignore, announce, cordon, drain]
  RebalanceAction:
    Description: The answer to a rebalance recommendation
    Type: String
    Default: announce
    AllowedValues: [ignore, announce, cordon, drain]
  CordonOnly:
    Description: Turn every drain into a cordon
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  RetirementLead:
    Description: How long before a retirement to act
    Type: String
    Default: 24h
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  MaintenanceLead:
    Description: How long before a maintenance window to act
    Type: String
    Default: 1h
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  CapacityBlockLead:
    Description: How long before EC2 begins to terminate a Capacity Block its nodes are drained
    Type: String
    Default: 10m
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  RebalanceExpiry:
    Description: How long a rebalance recommendation counts
    Type: String
    Default: 30m
    AllowedPattern: '^[1-9]\d*[hms](\d+[hms])*$'
    ConstraintDescription: must be like 90s, 15m or 1h30m, and not zero
  LaunchWait:
    Description: How long a launch hook waits for its node; 0s leaves launch hooks alone
    Type: String
    Default: 15m
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m

  # How a node is marked and emptied
  TaintNode:
    Description: Taint the node as well as cordoning it
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  TaintEffect:
    Description: The effect of that taint
    Type: String
    Default: NoSchedule
    AllowedValues: [NoSchedule, PreferNoSchedule, NoExecute]
  ExcludeFromLoadBalancers:
    Description: Label the node so that load balancers let it go
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  TaintOutOfService:
    Description: Taint the node out of service once its machine is off
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  DeleteLocalData:
    Description: Evict pods that have emptyDir volumes too
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  EvictDaemonSets:
    Description: Evict DaemonSet pods too
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  PodTerminationGracePeriod:
    Description: Seconds of grace for every pod; -1 keeps each pod's own
    Type: Number
    Default: -1
    MaxValue: 172800
  OverrideBudgets:
    Description: Delete a pod that a budget still blocks at its last call
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  BudgetPatience:
    Description: Bring the last call forward to this long after the drain began; 0s does not
    Type: String
    Default: 0s
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  TeardownDeadline:
    Description: The time that pods get when they have nowhere to go
    Type: String
    Default: 5m
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  VolumeWait:
    Description: The longest wait for volumes to detach
    Type: String
    Default: 2m
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  BalancerWait:
    Description: The longest wait for load balancers to let the node go
    Type: String
    Default: 6m
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  CompleteLifecycleActionDelaySeconds:
    Description: A pause between a clear node and the completion of its hook; -1 for none
    Type: Number
    Default: -1
    MaxValue: 172800

  # Pace
  MaxDrainsPerGroup:
    Description: The most drains under hooks at once in a group; 0 for no limit
    Type: Number
    Default: 0
    MinValue: 0
  ReplaceFirst:
    Description: Start a Deployment's new pod before the old one stops; auto does so where it would otherwise go down
    Type: String
    Default: auto
    AllowedValues: [auto, "true", "false"]
  SuccessorWait:
    Description: How long a pod under a hook waits for a successor that does not come
    Type: String
    Default: 10m
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  JobWait:
    Description: How long a Job that could retry gets to finish
    Type: String
    Default: 0s
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  ReplacementWait:
    Description: How long a drain under a hook waits for the group's new node
    Type: String
    Default: 0s
    AllowedPattern: '^(\d+[hms])+$'
    ConstraintDescription: must be like 90s, 15m or 1h30m
  Pause:
    Description: Tell no pod before its last call, and keep hooks alive
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  DrainWindow:
    Description: When drains for maintenance and rebalancing may run, such as Mon-Fri 09:00-17:00 Europe/Berlin
    Type: String
    Default: ""
    AllowedPattern: '^([A-Za-z, -]*\d\d?:[0-5]\d *- *\d\d?:[0-5]\d( +\S+)?)?$'
    ConstraintDescription: must be such as Mon-Fri 09:00-17:00 Europe/Berlin
  ParkAfter:
    Description: How long a drain may stand still before it is left to the sweep
    Type: String
    Default: 15s
    AllowedPattern: '^[1-9]\d*[hms](\d+[hms])*$'
    ConstraintDescription: must be like 90s, 15m or 1h30m, and not zero

  # What is told, and how
  LogLevel:
    Description: The least severe line that is logged
    Type: String
    Default: info
    AllowedValues: [debug, info, warn, error]
  LogFormatVersion:
    Description: 1 has the older log fields of aws-node-termination-handler
    Type: Number
    Default: 2
    AllowedValues: [1, 2]
  EmitMetrics:
    Description: Publish CloudWatch metrics (paid)
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  EmitKubernetesEvents:
    Description: Write Kubernetes Events on nodes and pods
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  KubernetesEventsExtraAnnotations:
    Description: More annotations for those Events, as key=value,key=value
    Type: String
    Default: ""
  WebhookURL:
    Description: Where to post a message when a drain starts and ends
    Type: String
    Default: ""
    NoEcho: true
  WebhookURLFrom:
    Description: The ARN of an SSM parameter or a secret that holds the URL
    Type: String
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:(ssm|secretsmanager):[a-z0-9-]+:\d{12}:(parameter/|secret:)[\w/+=.@-]+)?$'
    ConstraintDescription: must be the full ARN of an SSM parameter or a secret
  WebhookHeaders:
    Description: The webhook's headers, as a JSON object
    Type: String
    Default: '{"Content-type":"application/json"}'
    NoEcho: true
  WebhookProxy:
    Description: The URL of a proxy for the webhook
    Type: String
    Default: ""
    NoEcho: true
  WebhookTemplate:
    Description: A Go template for the message; empty gives one for Slack
    Type: String
    Default: ""
    NoEcho: true
  WebhookTemplateFrom:
    Description: The ARN of an SSM parameter or a secret that holds the template
    Type: String
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:(ssm|secretsmanager):[a-z0-9-]+:\d{12}:(parameter/|secret:)[\w/+=.@-]+)?$'
    ConstraintDescription: must be the full ARN of an SSM parameter or a secret

  # Trying it out
  DryRun:
    Description: Answer with the plan and change nothing
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  LiveWhenLocal:
    Description: Let sam local invoke change real AWS resources and clusters
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]

  # The stack itself
  Architecture:
    Description: For x86_64, also build with Architecture=x86_64 sam build
    Type: String
    Default: arm64
    AllowedValues: [arm64, x86_64]
  MemorySize:
    Description: The function's memory in MB, which also sets its share of a CPU
    Type: Number
    Default: 512
    MinValue: 128
    MaxValue: 10240
  SubnetIds:
    Description: Subnets from which to reach a private cluster
    Type: String
    Default: ""
    AllowedPattern: '^(subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*)?$'
    ConstraintDescription: must be subnet IDs separated by commas alone
  SecurityGroupIds:
    Description: The function's security groups in those subnets
    Type: String
    Default: ""
    AllowedPattern: '^(sg-[0-9a-f]+(,sg-[0-9a-f]+)*)?$'
    ConstraintDescription: must be security group IDs separated by commas alone
  RoleName:
    Description: A name for the function's role, unique in the account; empty makes one up
    Type: String
    Default: ""
    AllowedPattern: '^[\w+=,.@-]{0,64}$'
    ConstraintDescription: must be the name of an IAM role
  PermissionsBoundary:
    Description: The ARN of a permissions boundary for the function's role
    Type: String
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:iam::(\d{12}|aws):policy/.+)?$'
    ConstraintDescription: must be the ARN of an IAM policy
  AccessEntryCluster:
    Description: A cluster in which the stack creates the function's access entry
    Type: String
    Default: ""
    AllowedPattern: '^([0-9A-Za-z][\w-]{0,99})?$'
    ConstraintDescription: must be the name of one cluster
  LogRetentionDays:
    Description: How long logs are kept
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
  EnableTracing:
    Description: Send traces to X-Ray (paid)
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  EnableDashboard:
    Description: Create a CloudWatch dashboard (paid)
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  EnableAlarms:
    Description: Create CloudWatch alarms (paid)
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  AlarmTopic:
    Description: The ARN of an SNS topic that hears when an alarm goes off or recovers
    Type: String
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]+)?$'
    ConstraintDescription: must be the ARN of a standard SNS topic

Rules:
  SubnetsAndSecurityGroups:
    Assertions:
      - AssertDescription: Give both SubnetIds and SecurityGroupIds, or neither.
        Assert: !Or
          - !And [!Equals [!Ref SubnetIds, ""], !Equals [!Ref SecurityGroupIds, ""]]
          - !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]

# The Terraform module reads these, the rules, the policies and the alarms. Keep a condition on one line.
Conditions:
  AllGroups: !Equals [!Ref GroupPrefixes, ""]
  AddsHooks: !Equals [!Ref AddHooks, "true"]
  LaunchesReplacements: !Equals [!Ref LaunchReplacement, "true"]
  IgnoresLaunches: !Equals [!Ref LaunchWait, 0s]
  IgnoresHooks: !Equals [!Ref TerminateAction, ignore]
  IgnoresSpot: !Equals [!Ref SpotAction, ignore]
  IgnoresReservations: !Equals [!Ref ReservationAction, ignore]
  IgnoresRebalance: !Equals [!Ref RebalanceAction, ignore]
  IgnoresStopping: !Equals [!Ref StateChangeAction, ignore]
  IgnoresHealth: !And [!Equals [!Ref RetirementAction, ignore], !Equals [!Ref MaintenanceAction, ignore]]
  ReadsWebhookURL: !Not [!Equals [!Ref WebhookURLFrom, ""]]
  ReadsWebhookTemplate: !Not [!Equals [!Ref WebhookTemplateFrom, ""]]
  InVpc: !Not [!Equals [!Ref SubnetIds, ""]]
  NamesRole: !Not [!Equals [!Ref RoleName, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasAccessEntry: !Not [!Equals [!Ref AccessEntryCluster, ""]]
  # Lambda has no X-Ray in China. Only the commercial regions are known to take RecursiveLoop.
  HasTracing: !And [!Equals [!Ref EnableTracing, "true"], !Not [!Equals [!Ref AWS::Partition, aws-cn]]]
  DetectsLoops: !Equals [!Ref AWS::Partition, aws]
  HasDashboard: !Equals [!Ref EnableDashboard, "true"]
  HasAlarms: !Equals [!Ref EnableAlarms, "true"]
  HasMetricAlarms: !And [!Condition HasAlarms, !Equals [!Ref EmitMetrics, "true"]]
  HasOrphanAlarm: !And [!Condition HasMetricAlarms, !Condition LaunchesReplacements]
  HasTopic: !Not [!Equals [!Ref AlarmTopic, ""]]

Resources:
  Drainer:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      # It would check the empty SecurityGroupIds, which InVpc keeps from being used.
      cfn-lint: {config: {ignore_checks: [W1033]}}
    Properties:
      # A name known in advance lets the role allow the function to invoke itself.
      FunctionName: !Ref AWS::StackName
      Description: Drains EKS nodes before AWS takes them away
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemorySize
      Timeout: 900
      Role: !GetAtt Role.Arn
      Tracing: !If [HasTracing, Active, PassThrough]
      # A long drain hands itself on more often than loop detection allows.
      RecursiveLoop: !If [DetectsLoops, Allow, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref Logs
        LogFormat: Text # The function writes its own JSON.
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Split [",", !Ref SubnetIds]
          SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
        - !Ref AWS::NoValue
      EventInvokeConfig:
        MaximumRetryAttempts: 2
        MaximumEventAgeInSeconds: 3600
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt FailedEvents.Arn}
      Environment:
        Variables:
          CLUSTER_NAMES: !Ref ClusterNames
          CLUSTER_TAGS: !Ref ClusterTags
          CHECK_TAG_BEFORE_DRAINING: !Ref CheckTagBeforeDraining
          MANAGED_TAG: !Ref ManagedTag
          HOOK_NAMES: !Ref HookNames
          ADD_HOOKS: !Ref AddHooks
          LAUNCH_REPLACEMENT: !Ref LaunchReplacement
          SPOT_ACTION: !Ref SpotAction
          RESERVATION_ACTION: !Ref ReservationAction
          TERMINATE_ACTION: !Ref TerminateAction
          STATE_CHANGE_ACTION: !Ref StateChangeAction
          RETIREMENT_ACTION: !Ref RetirementAction
          MAINTENANCE_ACTION: !Ref MaintenanceAction
          REBALANCE_ACTION: !Ref RebalanceAction
          CORDON_ONLY: !Ref CordonOnly
          RETIREMENT_LEAD: !Ref RetirementLead
          MAINTENANCE_LEAD: !Ref MaintenanceLead
          CAPACITY_BLOCK_LEAD: !Ref CapacityBlockLead
          REBALANCE_EXPIRY: !Ref RebalanceExpiry
          LAUNCH_WAIT: !Ref LaunchWait
          TAINT_NODE: !Ref TaintNode
          TAINT_EFFECT: !Ref TaintEffect
          EXCLUDE_FROM_LOAD_BALANCERS: !Ref ExcludeFromLoadBalancers
          TAINT_OUT_OF_SERVICE: !Ref TaintOutOfService
          DELETE_LOCAL_DATA: !Ref DeleteLocalData
          EVICT_DAEMON_SETS: !Ref EvictDaemonSets
          POD_TERMINATION_GRACE_PERIOD: !Ref PodTerminationGracePeriod
          OVERRIDE_BUDGETS: !Ref OverrideBudgets
          BUDGET_PATIENCE: !Ref BudgetPatience
          TEARDOWN_DEADLINE: !Ref TeardownDeadline
          VOLUME_WAIT: !Ref VolumeWait
          BALANCER_WAIT: !Ref BalancerWait
          COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS: !Ref CompleteLifecycleActionDelaySeconds
          MAX_DRAINS_PER_GROUP: !Ref MaxDrainsPerGroup
          REPLACE_FIRST: !Ref ReplaceFirst
          SUCCESSOR_WAIT: !Ref SuccessorWait
          JOB_WAIT: !Ref JobWait
          REPLACEMENT_WAIT: !Ref ReplacementWait
          PAUSE: !Ref Pause
          DRAIN_WINDOW: !Ref DrainWindow
          PARK_AFTER: !Ref ParkAfter
          LOG_LEVEL: !Ref LogLevel
          LOG_FORMAT_VERSION: !Ref LogFormatVersion
          EMIT_METRICS: !Ref EmitMetrics
          EMIT_KUBERNETES_EVENTS: !Ref EmitKubernetesEvents
          KUBERNETES_EVENTS_EXTRA_ANNOTATIONS: !Ref KubernetesEventsExtraAnnotations
          WEBHOOK_URL: !Ref WebhookURL
          WEBHOOK_URL_FROM: !Ref WebhookURLFrom
          WEBHOOK_HEADERS: !Ref WebhookHeaders
          WEBHOOK_PROXY: !Ref WebhookProxy
          WEBHOOK_TEMPLATE: !Ref WebhookTemplate
          WEBHOOK_TEMPLATE_FROM: !Ref WebhookTemplateFrom
          DRY_RUN: !Ref DryRun
          LIVE_WHEN_LOCAL: !Ref LiveWhenLocal
          # Empty means AWS itself. It is here because sam local invoke passes on
          # only the variables that a template declares.
          AWS_ENDPOINT_URL: ""
      Events:
        TerminateHook:
          Type: EventBridgeRule
          Properties:
            State: !If [IgnoresHooks, DISABLED, ENABLED]
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern: !If
              - AllGroups
              - source: [aws.autoscaling]
                detail-type: [EC2 Instance-terminate Lifecycle Action]
              # CloudFormation cannot map over a list, but it can join one into JSON.
              - !Sub
                - >-
                  {"source": ["aws.autoscaling"], "detail-type": ["EC2 Instance-terminate Lifecycle Action"],
                  "detail": {"AutoScalingGroupName": [{"prefix": "${Prefixes}"}]}}
                - Prefixes: !Join ['"}, {"prefix": "', !Split [",", !Ref GroupPrefixes]]
        LaunchHook:
          Type: EventBridgeRule
          Properties:
            State: !If [IgnoresLaunches, DISABLED, ENABLED]
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern: !If
              - AllGroups
              - source: [aws.autoscaling]
                detail-type: [EC2 Instance-launch Lifecycle Action]
              - !Sub
                - >-
                  {"source": ["aws.autoscaling"], "detail-type": ["EC2 Instance-launch Lifecycle Action"],
                  "detail": {"AutoScalingGroupName": [{"prefix": "${Prefixes}"}]}}
                - Prefixes: !Join ['"}, {"prefix": "', !Split [",", !Ref GroupPrefixes]]
        Spot:
          Type: EventBridgeRule
          Properties:
            State: !If [IgnoresSpot, DISABLED, ENABLED]
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Spot Instance Interruption Warning]
        Rebalance:
          Type: EventBridgeRule
          Properties:
            State: !If [IgnoresRebalance, DISABLED, ENABLED]
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance Rebalance Recommendation]
        Reservation:
          Type: EventBridgeRule
          Properties:
            State: !If [IgnoresReservations, DISABLED, ENABLED]
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Capacity Reservation Instance Interruption Warning]
        Stopping:
          Type: EventBridgeRule
          Properties:
            State: !If [IgnoresStopping, DISABLED, ENABLED]
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail:
                state: [stopping, shutting-down]
        # Always on: these set the out-of-service taint, and clear the marks of
        # any notice from a node that comes back.
        OffOrBack:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail:
                state: [stopped, terminated, running]
        Health:
          Type: EventBridgeRule
          Properties:
            State: !If [IgnoresHealth, DISABLED, ENABLED]
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern:
              source: [aws.health]
              detail-type: [AWS Health Event]
              detail:
                service: [EC2]
                eventTypeCategory: [scheduledChange]
        Shim:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: {Arn: !GetAtt FailedEvents.Arn}
            Pattern:
              source: [lastcall.imds-shim]
              detail-type:
                - prefix: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/
        # A missed run is not worth repeating: the next one does its work.
        Sweep:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)
            Input: '{"lastcall":"sweep"}'
            RetryPolicy: {MaximumEventAgeInSeconds: 60}
        Check:
          Type: Schedule
          Properties:
            Schedule: rate(1 hour)
            Input: '{"lastcall":"check","scheduled":true}'
            RetryPolicy: {MaximumEventAgeInSeconds: 3600}

  Role:
    Type: AWS::IAM::Role
    Properties:
      Description: What Lastcall may do in AWS
      RoleName: !If [NamesRole, !Ref RoleName, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: lastcall
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # IAM cannot narrow these reads to a resource.
              - Sid: Look
                Effect: Allow
                Action:
                  - arc-zonal-shift:GetManagedResource
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - autoscaling:DescribeLifecycleHooks
                  - autoscaling:DescribeScalingActivities
                  - autoscaling:DescribeWarmPool
                  - ec2:DescribeCapacityReservations
                  - ec2:DescribeInstances
                  - ec2:DescribeInstanceStatus
                  - ec2:DescribeSpotInstanceRequests
                  - ec2:DescribeTags
                  - eks:ListClusters
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                  - lambda:GetAccountSettings
                  - tag:GetResources
                Resource: "*"
              - Sid: FindClusters
                Effect: Allow
                Action: [eks:DescribeCluster]
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/*
              - Sid: Hooks
                Effect: Allow
                Action:
                  - autoscaling:RecordLifecycleActionHeartbeat
                  - autoscaling:CompleteLifecycleAction
                  - !If [AddsHooks, autoscaling:PutLifecycleHook, !Ref AWS::NoValue]
                  # Added hooks can be removed only once AddHooks is off again.
                  - autoscaling:DeleteLifecycleHook
                Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
              - Sid: Itself
                Effect: Allow
                Action: [lambda:InvokeFunction, lambda:GetFunctionConcurrency]
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}
              - Sid: Logs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Sid: FailedEvents
                Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt FailedEvents.Arn
              # A detached instance keeps its group's name in a tag, which can name no other.
              - !If
                - LaunchesReplacements
                - Sid: TagDetached
                  Effect: Allow
                  Action: [ec2:CreateTags]
                  Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                  Condition:
                    StringEquals:
                      aws:RequestTag/lastcall:detached-from: ${aws:ResourceTag/aws:autoscaling:groupName}
                    ForAllValues:StringEquals:
                      aws:TagKeys: ["lastcall:detached-from", "lastcall:interruption-time"]
                - !Ref AWS::NoValue
              - !If
                - HasTracing
                - Sid: Traces
                  Effect: Allow
                  Action: [xray:PutTraceSegments, xray:PutTelemetryRecords]
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - ReadsWebhookURL
                - Sid: WebhookURL
                  Effect: Allow
                  Action: [ssm:GetParameter, secretsmanager:GetSecretValue]
                  Resource: !Ref WebhookURLFrom
                - !Ref AWS::NoValue
              - !If
                - ReadsWebhookTemplate
                - Sid: WebhookTemplate
                  Effect: Allow
                  Action: [ssm:GetParameter, secretsmanager:GetSecretValue]
                  Resource: !Ref WebhookTemplateFrom
                - !Ref AWS::NoValue
              # Lambda joins the VPC with this role. Only calls from the function's
              # own code carry SourceFunctionArn, so the code gets none of this.
              - !If
                - InVpc
                - Sid: JoinVpc
                  Effect: Allow
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                  Condition:
                    "Null": {lambda:SourceFunctionArn: "true"}
                - !Ref AWS::NoValue
              # Lambda deletes its interfaces up to 20 minutes after SubnetIds is cleared.
              - Sid: LeaveVpc
                Effect: Allow
                Action: [ec2:DeleteNetworkInterface, ec2:DescribeNetworkInterfaces]
                Resource: "*"
                Condition:
                  "Null": {lambda:SourceFunctionArn: "true"}
        # This one is text, because only there can a parameter be part of a key.
        - !If
          - LaunchesReplacements
          - PolicyName: lastcall-detach
            PolicyDocument: !Sub |
              {
                "Version": "2012-10-17",
                "Statement": [{
                  "Sid": "Detach",
                  "Effect": "Allow",
                  "Action": ["autoscaling:DetachInstances"],
                  "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                  "Condition": {
                    "Null": {"autoscaling:ResourceTag/${ManagedTag}": "false"},
                    "StringNotEqualsIgnoreCase": {"autoscaling:ResourceTag/${ManagedTag}": "false"}
                  }
                }]
              }
          - !Ref AWS::NoValue

  AccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasAccessEntry
    Properties:
      ClusterName: !Ref AccessEntryCluster
      PrincipalArn: !GetAtt Role.Arn
      KubernetesGroups: [lastcall]

  # IAM cannot see an event's detail, but it can see its type. So the type is the
  # instance's ARN, and a node can report only itself.
  ShimPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets Lastcall's shim report on the node that it runs on
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [events:PutEvents]
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
            Condition:
              ForAllValues:StringEquals:
                events:source: lastcall.imds-shim
                events:detail-type: ${ec2:SourceInstanceARN}
              # ForAllValues alone is true of a request that lacks the key.
              "Null":
                events:source: "false"
                events:detail-type: "false"
                ec2:SourceInstanceARN: "false"

  FailedEvents:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  FailedEventsPolicy:
    Type: AWS::SQS::QueuePolicy
    # SAM creates each rule before its permission. What a new rule fails to
    # deliver in between must not reach the queue, and set off its alarm.
    DependsOn:
      - DrainerTerminateHookPermission
      - DrainerLaunchHookPermission
      - DrainerSpotPermission
      - DrainerRebalancePermission
      - DrainerReservationPermission
      - DrainerStoppingPermission
      - DrainerOffOrBackPermission
      - DrainerHealthPermission
      - DrainerShimPermission
    Properties:
      Queues: [!Ref FailedEvents]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: [sqs:SendMessage]
            Resource: !GetAtt FailedEvents.Arn
            Condition:
              ArnLike:
                aws:SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/*

  Logs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}
      RetentionInDays: !Ref LogRetentionDays

  DrainsQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/Drains
      LogGroupNames: [!Ref Logs]
      QueryString: |
        filter message = "drain finished"
        | display @timestamp, cluster, `node-name`, kind, outcome, evicted, overridden, `left-behind`, `drain-seconds`, `slack-seconds`
        | sort @timestamp desc

  NodeQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/What happened to a node
      LogGroupNames: [!Ref Logs]
      QueryString: |
        filter `instance-id` = "INSTANCE ID" or `node-name` = "NODE NAME"
        | display @timestamp, level, message, kind, pod, budget, outcome, reason, error
        | sort @timestamp asc

  PodsQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/Pods blocked, overridden or left behind
      LogGroupNames: [!Ref Logs]
      QueryString: |
        filter message in ["pod blocked", "pod overridden", "pod left behind"]
        | display @timestamp, message, cluster, `node-name`, pod, budget, reason
        | sort @timestamp desc

  ProblemsQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/Errors and check findings
      LogGroupNames: [!Ref Logs]
      QueryString: |
        filter level = "error" or message in ["cluster unreachable", "check finding"]
        | display @timestamp, message, cluster, group, `instance-id`, subject, reason, fix, command, error
        | sort @timestamp desc

  FailedEventsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmName: !Sub ${AWS::StackName}-failed-events
      AlarmDescription: An event could not be delivered or handled. Read it in the queue, then purge the queue.
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt FailedEvents.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  ThrottledAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasAlarms
    Properties:
      AlarmName: !Sub ${AWS::StackName}-throttled
      AlarmDescription: Lambda is holding events back, so a spot warning may come too late. Raise the account's concurrency.
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Drainer}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasMetricAlarms
    Properties:
      AlarmName: !Sub ${AWS::StackName}-errors
      AlarmDescription: The function keeps meeting errors. Run the saved query "Errors and check findings".
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      Namespace: Lastcall
      MetricName: events_error_total
      Dimensions: [{Name: Function, Value: !Ref Drainer}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 2
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  BlockedDrainAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasMetricAlarms
    Properties:
      AlarmName: !Sub ${AWS::StackName}-blocked-drain
      AlarmDescription: A drain has been blocked for over 15 minutes. The log lines "pod blocked" name the budget.
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      Namespace: Lastcall
      MetricName: BlockedDrains
      Dimensions: [{Name: Function, Value: !Ref Drainer}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  OrphanedInstanceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasOrphanAlarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-orphaned-instance
      AlarmDescription: A detached instance has outlived its spot warning. Terminate it. The log lines "instance outlived its warning" name it.
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      Namespace: Lastcall
      MetricName: OrphanedInstances
      Dimensions: [{Name: Function, Value: !Ref Drainer}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  PodsLeftBehindAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasMetricAlarms
    Properties:
      AlarmName: !Sub ${AWS::StackName}-pods-left-behind
      AlarmDescription: Time ran out with pods still on a node. The log lines "pod left behind" say why.
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      Namespace: Lastcall
      MetricName: PodsLeftBehind
      Dimensions: [{Name: Function, Value: !Ref Drainer}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  ClusterUnreachableAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasMetricAlarms
    Properties:
      AlarmName: !Sub ${AWS::StackName}-cluster-unreachable
      AlarmDescription: The function cannot enter a cluster. Run lastcall check to learn why.
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      Namespace: Lastcall
      MetricName: ClusterUnreachable
      Dimensions: [{Name: Function, Value: !Ref Drainer}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 2
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  SweepStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasMetricAlarms
    Properties:
      AlarmName: !Sub ${AWS::StackName}-sweep-stopped
      AlarmDescription: No sweep has run for ten minutes, so lost events stay lost. Check the sweep's rule and the logs.
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      # A minute counts as missed only after a sweep, so a new stack is quiet. Once
      # the last sweep is out of sight there is no data, and the alarm stays on.
      Metrics:
        - Id: sweeps
          ReturnData: false
          MetricStat:
            Metric: {Namespace: Lastcall, MetricName: Sweeps, Dimensions: [{Name: Function, Value: !Ref Drainer}]}
            Stat: Sum
            Period: 60
        - Id: since_first
          ReturnData: true
          Expression: IF(FILL(sweeps, REPEAT), FILL(sweeps, 0))
      EvaluationPeriods: 15
      DatapointsToAlarm: 10
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: ignore

  CheckAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasMetricAlarms
    Properties:
      AlarmName: !Sub ${AWS::StackName}-check
      AlarmDescription: The hourly check found a broken set-up. The log lines "check finding" say how to fix it.
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], []]
      OKActions: !If [HasTopic, [!Ref AlarmTopic], []]
      Namespace: Lastcall
      MetricName: CheckFailures
      Dimensions: [{Name: Function, Value: !Ref Drainer}]
      Statistic: Maximum
      Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      # Dashboards share one namespace across regions.
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"start": "-P1D", "widgets": [
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Pods", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["Lastcall", "PodsEvicted", "Function", "${Drainer}"],
              [".", "PodsOverridden", ".", "."],
              [".", "PodsLeftBehind", ".", "."]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Slowest drain", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
              ["Lastcall", "TimeToCordon", "Function", "${Drainer}"],
              [".", "DrainTime", ".", "."]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Least time to spare", "region": "${AWS::Region}", "stat": "Minimum", "period": 300, "metrics": [
              ["Lastcall", "DeadlineSlack", "Function", "${Drainer}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Work", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["Lastcall", "actions_total", "Function", "${Drainer}"],
              [".", "Sweeps", ".", "."]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Trouble", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["Lastcall", "events_error_total", "Function", "${Drainer}"],
              [".", "BlockedDrains", ".", "."],
              [".", "ClusterUnreachable", ".", "."],
              [".", "CheckFailures", ".", "."]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Lambda", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${Drainer}"],
              [".", "Throttles", ".", "."],
              [".", "ConcurrentExecutions", ".", ".", {"stat": "Maximum"}]]}},
          {"type": "log", "width": 24, "height": 8, "properties": {
            "title": "Latest drains", "region": "${AWS::Region}", "view": "table",
            "query": "SOURCE '${Logs}' | filter message = 'drain finished' | display @timestamp, cluster, `node-name`, kind, outcome, evicted, overridden, `left-behind`, `drain-seconds` | sort @timestamp desc | limit 50"}}
        ]}

Outputs:
  # sam build cannot change a template. make dist writes the release's version here.
  Version:
    Description: The function's version
    Value: built from source; lastcall version names the commit
  FunctionName:
    Description: The function
    Value: !Ref Drainer
  RoleArn:
    Description: The role that each cluster must let in
    Value: !GetAtt Role.Arn
  ShimPolicyArn:
    Description: The policy to attach to the roles of nodes that run the shim
    Value: !Ref ShimPolicy
  FailedEventsUrl:
    Description: The queue of events that could not be delivered or handled
    Value: !Ref FailedEvents
