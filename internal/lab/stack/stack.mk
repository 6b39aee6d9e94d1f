CFN_LINT := .build/cfn-lint/bin/python

$(CFN_LINT):
	.ci/conda .build/cfn-lint python=3.12 cfn-lint=1.47.1

# cfn-lint applies the SAM transform first. Its launcher from conda-forge does
# not start, so Python calls it directly.
cfn-lint = $(CFN_LINT) -c 'from cfnlint.runner import main; main()' \
	--template $(1) --include-checks I --regions us-east-1 us-gov-west-1 cn-north-1

.PHONY: lint-template check-stackset
ci-extra: check-stackset

lint-template: $(CFN_LINT) ## Check template.yaml with cfn-lint, for each partition
	$(call cfn-lint,template.yaml)

check-stackset: $(CFN_LINT) release-native ## Lint a release's stackset.json, and hold its expansion to SAM's own
	$(call cfn-lint,$(RELEASE)/stackset.json)
	$(EXTRA_TEST) ./internal/release
