# `sam build` runs build-Drainer. It does not pass on the template's parameters,
# so x86_64 is asked for in the environment: Architecture=x86_64 sam build
Architecture ?= arm64
GOARCH_arm64 := arm64
GOARCH_x86_64 := amd64

.PHONY: build-Drainer
build-Drainer:
	GOOS=linux GOARCH=$(or $(GOARCH_$(Architecture)),$(error Architecture is arm64 or x86_64, not $(Architecture))) \
		go build -trimpath $(DRAINER_FLAGS) -o "$(or $(ARTIFACTS_DIR),$(error run sam build instead))/bootstrap" ./functions/drainer

ARM64 := $(abspath .build/arm64)

.PHONY: check-arm64
ci-extra: check-arm64

# The script names qemu itself, so the kernel needs no binfmt_misc entry.
check-arm64: build $(BIN)/demo ## Run the demo with the arm64 function, under qemu-user-static
	@command -v qemu-aarch64-static >/dev/null || { echo "qemu-aarch64-static is needed: install qemu-user-static" >&2; exit 1; }
	$(MAKE) build-Drainer Architecture=arm64 ARTIFACTS_DIR="$(ARM64)"
	printf '#!/bin/sh\nexec "%s" "%s"\n' "$$(command -v qemu-aarch64-static)" "$(ARM64)/bootstrap" >"$(ARM64)/emulated"
	chmod +x "$(ARM64)/emulated"
	$(BIN)/demo -function "$(ARM64)/emulated"
