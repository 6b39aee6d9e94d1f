REAL := .build/real

.PHONY: real-nodes test-real needs-root
ci-extra: test-real

needs-root:
	@[ "$$(id -u)" = 0 ] || { echo "Real nodes need root, for their namespaces and cgroups." >&2; exit 1; }

$(REAL)/usr/bin/kubelet: | needs-root
	sh internal/lab/realnode/install.sh $(KUBERNETES_VERSION) $(REAL)

$(REAL)/pod: FORCE
	go build -ldflags '-s -w' -o $@ ./internal/lab/realnode/pod

real-nodes: needs-root $(REAL)/usr/bin/kubelet $(REAL)/pod $(addprefix $(BIN)/,drainer etcd kube-apiserver)

test-real: real-nodes ## Run the kubelet's cases and some drains on real nodes (needs root)
	go test -tags real -count 1 -parallel 6 ./internal/lab/conformance -real
