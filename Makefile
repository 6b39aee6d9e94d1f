BIN := .build/bin
ifndef VERSION
VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
endif
DRAINER_FLAGS := -tags lambda.norpc -ldflags '-s -w -X lastcall/internal/version.Version=$(VERSION)'
export CGO_ENABLED := 0
export AWS_EC2_METADATA_DISABLED := true

.DEFAULT_GOAL := build
.PHONY: help build test test-storm test-race lint FORCE

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 16

include $(wildcard functions/*/*.mk internal/*/*.mk internal/lab/*/*.mk docs/*/*.mk)

LAB_PROGRAMS := $(addprefix $(BIN)/,drainer imds-shim lastcall etcd kube-apiserver aws-lambda-rie ec2-metadata-mock)

build: $(LAB_PROGRAMS) ## Build the function, the shim, the command and the lab's programs

test: build ## Run every test
	go test -parallel 40 -timeout 30m ./...

test-storm: build ## Run the storms at full size, one at a time, on an idle machine (needs root)
	go test -tags large -count 1 -parallel 1 -timeout 30m -v -run '^TestLarge' ./internal/e2e

# The detector writes each process's reports to a file, so a race in the function
# fails the run even if no test notices.
RACE := $(abspath .build/race)
TESTS ?= ./...

test-race: build ## Run the tests and the function under the race detector: make test-race [TESTS='-run Spot ./internal/e2e']
	rm -rf "$(RACE)" && mkdir -p "$(RACE)/reports"
	CGO_ENABLED=1 go build -race $(DRAINER_FLAGS) -o "$(RACE)/drainer" ./functions/drainer
	CGO_ENABLED=1 LAB_FUNCTION="$(RACE)/drainer" GORACE="log_path='$(RACE)/reports/race'" \
		go test -race -count 1 -p 1 -parallel 8 -timeout 40m $(TESTS); \
		status=$$?; ! grep -r -h '' "$(RACE)/reports" && exit $$status

lint: $(BIN)/golangci-lint ## Run go vet and golangci-lint
	go vet -tags extra ./...
	$(BIN)/golangci-lint run ./...

# Go knows best what is stale.
$(BIN)/drainer: FORCE
	go build $(DRAINER_FLAGS) -o $@ ./functions/drainer

$(BIN)/etcd: TOOL := go.etcd.io/etcd/server/v3
$(BIN)/aws-lambda-rie: TOOL := github.com/aws/aws-lambda-runtime-interface-emulator/cmd/aws-lambda-rie
$(BIN)/ec2-metadata-mock: TOOL := github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock
$(BIN)/golangci-lint: TOOL := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(addprefix $(BIN)/,etcd aws-lambda-rie ec2-metadata-mock golangci-lint): .ci/tools.mod
	go build -modfile .ci/tools.mod -o $@ $(TOOL)
	@touch $@
