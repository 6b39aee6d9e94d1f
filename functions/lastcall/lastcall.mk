CLI_LDFLAGS = -s -w -buildid= -X lastcall/internal/version.Version=$(VERSION)
CLI_TARGETS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64 windows-arm64
CLI_ARCHIVES := $(foreach target,$(CLI_TARGETS),lastcall-$(VERSION)-cli-$(target).tar.gz)

.PHONY: cli migrate

$(BIN)/lastcall: FORCE
	go build -ldflags '$(CLI_LDFLAGS)' -o $@ ./functions/lastcall

cli: $(BIN)/lastcall ## Build the lastcall command into .build/bin

# Go names the program for its directory, with .exe for Windows.
$(addprefix $(DIST)/,$(CLI_ARCHIVES)): $(DIST)/lastcall-$(VERSION)-cli-%.tar.gz: FORCE
	rm -rf $(CONTENTS) && mkdir -p $(CONTENTS)
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) \
		go build -trimpath -buildvcs=false -ldflags '$(CLI_LDFLAGS)' -o $(CONTENTS)/ ./functions/lastcall
	$(pack)

ARCHIVES += $(CLI_ARCHIVES)

migrate: ## Turn NTH's Helm values into a deploy command: make migrate VALUES=values.yaml
	@go run ./functions/lastcall migrate -- "$${VALUES:?name the file, as in: make migrate VALUES=values.yaml}"
