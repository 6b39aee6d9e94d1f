.PHONY: bench bench-scale
BENCH_PROGRAMS := $(addprefix $(BIN)/,bench drainer lastcall imds-shim etcd kube-apiserver)

SUITES ?= outage fleet rolling slow-start speed real-speed storm shim
BENCH_REAL := $(and $(filter 0,$(shell id -u)),$(wildcard /sys/fs/cgroup/freezer),real-nodes)

bench: $(BENCH_PROGRAMS) $(BENCH_REAL) ## Measure outage and speed beside the peers: make bench [NTH=path] [SUITES='outage speed'] [BENCH=-help]
	@$(BIN)/bench $(if $(NTH),-nth '$(NTH)') $(BENCH) $(SUITES)

bench-scale: $(BENCH_PROGRAMS) ## Time every interface at two sizes, and each memory size: make bench-scale [BENCH=-help]
	@$(BIN)/bench $(BENCH) scale memory operator

$(BIN)/bench: FORCE
	go build -o $@ ./internal/lab/bench
