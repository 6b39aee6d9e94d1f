DIST := .build/dist
STAGE := .build/stage
ARCHITECTURES := arm64 x86_64
# To ship another archive, append its file name from any .mk file, and give it a
# rule that fills $(CONTENTS) and ends with $(pack).
ARCHIVES += $(foreach part,$(ARCHITECTURES) shims,lastcall-$(VERSION)-$(part).tar.gz)
# GNU tar, which Homebrew calls gtar.
TAR ?= tar

# pack leaves out all that differs between two checkouts: order, times, owners and umask.
pack = mkdir -p $(DIST) && $(TAR) -C $(STAGE) --format=ustar --sort=name --mtime=2026-01-01T00:00Z --owner=0 --group=0 --numeric-owner \
	--mode=a=rX,u+w --use-compress-program='gzip -n' -cf $@ $(notdir $(CONTENTS))

.PHONY: dist check-dist

$(DIST)/%.tar.gz: CONTENTS = $(STAGE)/$(@F:.tar.gz=)

# The template loses its build step, allows only the binary's architecture and names its version.
$(ARCHITECTURES:%=$(DIST)/lastcall-$(VERSION)-%.tar.gz): $(DIST)/lastcall-$(VERSION)-%.tar.gz: FORCE
	rm -rf $(CONTENTS) && mkdir -p $(CONTENTS)/terraform/rbac
	GOFLAGS=-buildvcs=false $(MAKE) build-Drainer VERSION=$(VERSION) Architecture=$* ARTIFACTS_DIR=$(CONTENTS)/function
	cp -R events samconfig.toml functions/drainer/rbac.yaml functions/drainer/kustomization.yaml $(CONTENTS)
	cp functions/drainer/terraform/*.tf $(CONTENTS)/terraform
	cp functions/drainer/terraform/rbac/*.tf $(CONTENTS)/terraform/rbac
	sed -e '/BuildMethod: makefile/d' -e 's|CodeUri: \.$$|CodeUri: function|' \
		-e '/^  Architecture:/,/AllowedValues:/{s/\(Description:\).*/\1 Fixed by the archive/; s/\(Default:\).*/\1 $*/; s/\[.*\]/[$*]/;}' \
		-e 's|Value: built from source.*|Value: "$(VERSION)"|' template.yaml >$(CONTENTS)/template.yaml
	grep -q 'CodeUri: function$$' $(CONTENTS)/template.yaml
	grep -qF 'AllowedValues: [$*]' $(CONTENTS)/template.yaml
	grep -qF 'Value: "$(VERSION)"' $(CONTENTS)/template.yaml
	go run ./internal/release $(CONTENTS)
	$(pack)

$(DIST)/lastcall-$(VERSION)-shims.tar.gz: shims
	rm -rf $(CONTENTS) && mkdir -p $(CONTENTS)
	cp $(addprefix $(SHIM_DIST)/,$(SHIMS) imds-shim.sha256) functions/imds-shim/lastcall-shim.service $(CONTENTS)
	$(pack)

dist: ## Build the reproducible archives of a release, with checksums
	$(MAKE) VERSION=$(VERSION) $(addprefix $(DIST)/,$(ARCHIVES))
	cd $(DIST) && shasum -a 256 $(ARCHIVES) >lastcall-$(VERSION).sha256

NATIVE = lastcall-$(VERSION)-$(subst amd64,x86_64,$(shell go env GOARCH))

check-dist: dist build $(BIN)/demo ## Unpack the function outside the checkout, and run the demo with it (Linux)
	cd $(DIST) && shasum -a 256 -c lastcall-$(VERSION).sha256
	dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT INT && \
		$(TAR) -C "$$dir" -xzf $(DIST)/$(NATIVE).tar.gz && $(BIN)/demo -function "$$dir/$(NATIVE)/function/bootstrap"

# The checks of the Terraform module and the stack set take this release.
RELEASE = $(STAGE)/$(NATIVE)

.PHONY: release-native
release-native:
	$(MAKE) VERSION=$(VERSION) $(DIST)/$(NATIVE).tar.gz
