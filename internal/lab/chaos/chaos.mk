SEED ?= 1
TERMINATIONS ?= 100
# A busy machine needs longer between scenarios.
GAP ?= 15s
ALONE ?= false

.PHONY: chaos

$(BIN)/chaos: FORCE
	go build -o $@ ./internal/lab/chaos

chaos: build $(BIN)/chaos ## Take TERMINATIONS nodes away amid faults and neighbours, ten for each seed from SEED on
	@$(BIN)/chaos -seed $(SEED) -terminations $(TERMINATIONS) -gap $(GAP) -alone=$(ALONE)
