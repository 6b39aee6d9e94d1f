# The release that an upgrade starts from. A shallow clone lacks it: run git fetch --unshallow.
RELEASED_COMMIT := ff3904b
RELEASED := .build/released

.PHONY: check-upgrade
ci-extra: check-upgrade

$(RELEASED)/drainer: internal/lab/upgrade/upgrade.mk
	rm -rf $(RELEASED) && mkdir -p $(RELEASED)
	git archive -o $(RELEASED)/source.tar $(RELEASED_COMMIT)
	cd $(RELEASED) && tar -xf source.tar && go build -buildvcs=false $(subst $(VERSION),$(RELEASED_COMMIT),$(DRAINER_FLAGS)) -o drainer ./functions/drainer

check-upgrade: $(RELEASED)/drainer $(addprefix $(BIN)/,drainer etcd kube-apiserver) ## Start drains with the released function, and finish them with today's
	$(EXTRA_TEST) -parallel 24 ./internal/lab/upgrade
