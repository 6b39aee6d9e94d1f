.PHONY: demo lab check-container

$(BIN)/demo: FORCE
	go build -o $@ ./internal/lab/demo

$(BIN)/relay: FORCE
	go build -o $@ ./internal/lab/relay/cmd

demo: build $(BIN)/demo ## Watch a service stay up while a full local cluster loses three nodes
	@$(BIN)/demo

# The shell splits SETTINGS, and make leaves a $ in it alone.
unexport SETTINGS
lab: build $(BIN)/demo $(BIN)/relay ## Keep a local cluster up for the sample events: make lab [SETTINGS='Name=value ...']
	@set -f; exec $(BIN)/demo -stay $(value SETTINGS)

ci-extra: check-container

check-container: build $(BIN)/relay $(EXTRA)/installed ## Drain a node of the lab from another network namespace, as SAM does
	$(EXTRA_TEST) ./internal/lab/demo
