# aws and sam for the script's tests. The working directory is the account: a
# stack's parameters are the files REGION/STACK/NAME, and a cluster's tag is REGION/CLUSTER.tag.
# A parameter with no file has the value of the variable DEFAULT_NAME. ON_BUILD runs during sam build.
option() {
  wanted=$1 && shift
  while [ "$1" != "$wanted" ]; do shift; done
  printf %s "$2"
}

aws() (
  [ "$1" != configure ] || { echo us-east-1; exit; }
  region=$(option --region "$@")
  case $2 in
    "${DENY:-}") echo "An error occurred (AccessDenied)" >&2; exit 254 ;;
    describe-cluster)
      [ -d "$region" ] || exit 254
      case $(option --query "$@") in
        cluster.arn) option --name "$@" ;;
        *) cat "$region/$(option --name "$@").tag" 2>/dev/null || echo None ;;
      esac ;;
    tag-resource) option --tags "$@" | sed s/^lastcall:dry-run=// >"$region/$(option --resource-arn "$@").tag" ;;
    describe-stacks)
      stack=$(option --stack-name "$@") name=$(option --query "$@" | cut -d "'" -f 2)
      [ -d "$region/$stack" ] || { echo "Stack with id $stack does not exist" >&2; exit 254; }
      case $name in
        *StackStatus) echo "${STATUS:-CREATE_COMPLETE}" ;;
        Webhook*) echo '****' ;;
        *) sed "s/^'//; s/'\$//" "$region/$stack/$name" 2>/dev/null || printenv "DEFAULT_$name" ;;
      esac ;;
    describe-auto-scaling-groups) echo 'spot workers' ;;
    describe-instances) case $* in *karpenter*) echo "${KARPENTERS:-}" ;; esac ;;
    create-or-update-tags) option --tags "$@" >"$region/group" ;;
    *) exit 252 ;;
  esac
)

sam() (
  [ "$1" = deploy ] || { eval "${ON_BUILD:-}"; exit; }
  stack=$(option --region "$@")/$(option --stack-name "$@")
  mkdir -p "$stack"
  while [ "$1" != --parameter-overrides ]; do shift; done
  shift
  for setting; do printf %s "${setting#*=}" >"$stack/${setting%%=*}"; done
)
