.PHONY: check-terraform
ci-extra: check-terraform

check-terraform: build shims release-native $(EXTRA)/installed ## Apply the Terraform module and the worker pool to moto
	$(EXTRA)/bin/tofu fmt -check -diff -recursive docs/terraform functions/drainer/terraform
	LASTCALL_RELEASE="$(abspath $(RELEASE))" $(EXTRA_TEST) -timeout 30m ./functions/drainer/terraform ./docs/terraform
