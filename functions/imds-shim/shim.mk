SHIM_DIST := .build/dist
USER_DATA := .build/user-data
SHIMS := imds-shim-linux-amd64 imds-shim-linux-arm64 imds-shim-windows-amd64.exe
SHIM_LDFLAGS = -s -w -buildid= -X main.version=$(VERSION)

.PHONY: shims upload-shims user-data

$(BIN)/imds-shim: FORCE
	go build -ldflags '$(SHIM_LDFLAGS)' -o $@ ./functions/imds-shim

$(addprefix $(SHIM_DIST)/,$(SHIMS)): TARGET = $(subst -, ,$(basename $(@F)))
$(addprefix $(SHIM_DIST)/,$(SHIMS)): FORCE
	GOOS=$(word 3,$(TARGET)) GOARCH=$(word 4,$(TARGET)) \
		go build -trimpath -buildvcs=false -ldflags '$(SHIM_LDFLAGS)' -o $@ ./functions/imds-shim

shims: $(addprefix $(SHIM_DIST)/,$(SHIMS)) ## Build the shim for Linux and Windows, with checksums
	cd $(SHIM_DIST) && shasum -a 256 $(SHIMS) >imds-shim.sha256

# An object is named for its checksum, so no upload breaks older user data.
upload-shims: shims ## Upload the shims to BUCKET
	while read -r sum file; do \
		aws s3 cp "$(SHIM_DIST)/$$file" "s3://$${BUCKET:?give BUCKET=name}/lastcall/imds-shim-$$sum" || exit; \
	done <$(SHIM_DIST)/imds-shim.sha256

user-data: shims ## Write user data that installs the shim from BUCKET in REGION, or from IMAGE
	functions/imds-shim/user-data/render $(SHIM_DIST) $(USER_DATA)

# The programs of the checks that `make test` leaves out. Their tests have the build tag extra.
EXTRA := .build/extra
EXTRA_TEST := go test -tags extra -count 1

$(EXTRA)/installed: functions/imds-shim/extra-programs.txt
	.ci/conda $(EXTRA) --file $<
	@touch $@

.PHONY: ci-extra check-user-data
ci-extra: check-user-data ## Run the checks that need micromamba and systemd-analyze

check-user-data: shims $(EXTRA)/installed $(BIN)/imds-shim $(BIN)/ec2-metadata-mock ## Run the Linux user data in a scratch root, and parse the rest
	GOOS=windows go vet -trimpath ./functions/imds-shim
	$(EXTRA_TEST) ./functions/imds-shim
