# `make help` lists the targets.

CARGO ?= cargo
# One selection for every command, so that dependencies are built with one set of features.
PACKAGES ?= --workspace
# Only tests whose names hold this text.
TEST ?=
# Most end-to-end tests wait on servers, which need the cores more than further tests do.
THREADS ?= 3
# Published bundles, catalogs and CRDs; see docs/contributing.md.
CORPUS ?= $(TOWLINE_CORPUS)

export PATH := $(PATH):$(CURDIR)/.tools/bin:/usr/sbin:/sbin
export TOWLINE_CORPUS := $(abspath $(CORPUS))

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
NEED := scripts/tools.sh
BUILD_TOOLS := cargo cc
DEMO_TOOLS := etcd kube-apiserver kube-controller-manager microsocks unshare
TEST_TOOLS := $(DEMO_TOOLS) kubectl helm grpcurl tinyproxy haproxy docker-registry htpasswd skopeo \
	umoci gpg openssl curl ignition-validate prometheus promtool rotel-agent
CLUSTER_TOOLS := kube-scheduler kubelet kube-proxy kubeadm coredns containerd ctr runc cni-plugins \
	iptables conntrack ip nsenter busybox jq
LINT_TOOLS := buf helm shellcheck promtool

.PHONY: help tools build test test-corpus test-cluster lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Fetch every program that the tests and linters need
	@$(NEED) $(BUILD_TOOLS) $(TEST_TOOLS) $(CLUSTER_TOOLS) $(LINT_TOOLS)

build: ## Build the binaries and the tests, unoptimised
	@$(NEED) $(BUILD_TOOLS)
	$(CARGO) build $(PACKAGES) --bins --tests --examples

test: build ## Run every test that needs neither a corpus nor root
	@$(NEED) $(TEST_TOOLS)
	$(CARGO) test $(PACKAGES) --no-fail-fast -- --test-threads $(THREADS) $(TEST)

test-corpus: build ## Run the tests on published data: CORPUS=DIR
	@test -d "$(CORPUS)" || { echo "Name the corpus: make test-corpus CORPUS=DIR" >&2; exit 1; }
	@$(NEED) $(TEST_TOOLS)
	$(CARGO) test $(PACKAGES) --tests --no-fail-fast -- --test-threads $(THREADS) --ignored $(or $(TEST),corpus_)

test-cluster: build ## Run the tests that need a kubelet or Docker, as root
	@$(NEED) $(TEST_TOOLS) $(CLUSTER_TOOLS) docker
	$(CARGO) test $(PACKAGES) --tests --no-fail-fast -- --test-threads 1 --ignored $(or $(TEST),cluster_)

lint: ## Check formatting, Rust, shell scripts, protos, the chart and the alerts
	@$(NEED) $(BUILD_TOOLS) $(LINT_TOOLS)
	$(CARGO) fmt --all --check
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	buf lint
	$(CARGO) clippy $(PACKAGES) --all-targets -- -D warnings
