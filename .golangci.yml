version: "2"
run:
  build-tags: [extra, large, real]
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    forbidigo:
      forbid:
        - pattern: ^(t|b|f|tb)\.Skip(f|Now)?$
          msg: A test fails if it cannot run. Give one that needs more than make test has a build tag, and a target that CI runs.
    # Imports run down the table in docs/development.md.
    depguard:
      rules:
        product:
          files: [$all, "!$test", "!**/internal/lab/**"]
          deny:
            - {pkg: lastcall/internal/lab, desc: product code never imports the lab}
        below-handler:
          files: ["**/internal/**", "!$test", "!**/internal/lab/**"]
          deny:
            - {pkg: lastcall/internal/handler, desc: only main imports the handler}
        adapters:
          files: ["**/internal/cluster/*.go", "**/internal/fleet/*.go", "**/internal/hook/*.go", "**/internal/balancer/*.go", "**/internal/report/*.go", "**/internal/webhook/*.go", "**/internal/trace/*.go", "**/internal/dryrun/*.go", "**/internal/locate/*.go", "**/internal/drain/*.go", "!$test"]
          deny:
            - {pkg: lastcall/internal/verify, desc: an adapter knows no use case}
            - {pkg: lastcall/internal/termination, desc: an adapter knows no use case}
            - {pkg: lastcall/internal/replace, desc: an adapter knows no use case}
            - {pkg: lastcall/internal/sweep, desc: an adapter knows no use case}
            - {pkg: lastcall/internal/launch, desc: an adapter knows no use case}
            - {pkg: lastcall/internal/plan, desc: an adapter knows no use case}
            - {pkg: lastcall/internal/check, desc: an adapter knows no use case}
            - {pkg: lastcall/internal/provision, desc: an adapter knows no use case}
        command:
          files: ["**/internal/cli/*.go", "**/internal/operate/wire/*.go", "!$test"]
          deny:
            - {pkg: k8s.io, desc: the command is a thin client of the function}
            - {pkg: lastcall/internal/operate$, desc: the command is a thin client of the function}
            - {pkg: lastcall/internal/cluster, desc: the command is a thin client of the function}
            - {pkg: lastcall/internal/report, desc: the command is a thin client of the function}
            - {pkg: lastcall/internal/check, desc: the command is a thin client of the function}
        values:
          files: ["**/internal/notice/*.go", "**/internal/config/*.go", "**/internal/record/*.go", "**/internal/nth/*.go", "**/internal/kubenode/*.go", "**/internal/feed/*.go", "**/internal/retry/*.go", "**/internal/logging/*.go", "**/internal/envconfig/*.go", "!$test"]
          deny:
            - {pkg: lastcall/internal/verify, desc: values have no client}
            - {pkg: lastcall/internal/termination, desc: values have no client}
            - {pkg: lastcall/internal/replace, desc: values have no client}
            - {pkg: lastcall/internal/sweep, desc: values have no client}
            - {pkg: lastcall/internal/launch, desc: values have no client}
            - {pkg: lastcall/internal/plan, desc: values have no client}
            - {pkg: lastcall/internal/check, desc: values have no client}
            - {pkg: lastcall/internal/provision, desc: values have no client}
            - {pkg: lastcall/internal/fleet, desc: values have no client}
            - {pkg: lastcall/internal/hook, desc: values have no client}
            - {pkg: lastcall/internal/balancer, desc: values have no client}
            - {pkg: lastcall/internal/report, desc: values have no client}
            - {pkg: lastcall/internal/webhook, desc: values have no client}
            - {pkg: lastcall/internal/trace, desc: values have no client}
            - {pkg: lastcall/internal/dryrun, desc: values have no client}
            - {pkg: lastcall/internal/locate, desc: values have no client}
            - {pkg: lastcall/internal/cluster, desc: values have no client}
            - {pkg: k8s.io/client-go, desc: values have no client}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: internal/lab/, linters: [containedctx]}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [lastcall]
