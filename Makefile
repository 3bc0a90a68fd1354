# `make help` lists the targets.

CARGO ?= cargo
# One selection for every command, so that dependencies are built with one set of features.
PACKAGES ?= --workspace
# Examples bring in the dev-dependencies' features. Without them, tokio and all above it would be built
# once more for the tests.
DEBUG_BUILD = $(CARGO) build $(PACKAGES) --bins --examples
# Only tests whose names hold this text.
TEST ?=
# Most end-to-end tests wait on servers, which need the cores more than further tests do.
THREADS ?= 3
# Published bundles, catalogs and CRDs; see docs/contributing.md.
CORPUS ?= $(TOWLINE_CORPUS)
# The demo's bundle folders and package; by default, those in examples/.
BUNDLES ?= examples/bundles
PACKAGE ?=
# For `images` and `dist`. PROFILE=dev is quicker to build, and much slower to run.
PROFILE ?= release
REPOSITORY ?= localhost/towline
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TAG ?= $(VERSION)

export PATH := $(PATH):$(CURDIR)/.tools/bin:/usr/sbin:/sbin
ifeq ($(CORPUS),)
unexport TOWLINE_CORPUS
else
export TOWLINE_CORPUS := $(abspath $(CORPUS))
endif

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
OUTPUT := $(TARGET)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
PROGRAMS := towline catalog-registry-proxy install-plan-executor nodepool-config-generator reconcile-gate
ARCHIVE := towline-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)
CHART := deploy/helm/towline
NEED := scripts/tools.sh
BUILD_TOOLS := cargo cc
DEMO_TOOLS := etcd kube-apiserver kube-controller-manager microsocks unshare
TEST_TOOLS := $(DEMO_TOOLS) etcdctl kubectl helm grpcurl tinyproxy haproxy docker-registry htpasswd skopeo \
	cosign umoci gpg openssl curl jq ignition-validate prometheus promtool rotel-agent lua5.1
CLUSTER_TOOLS := kube-scheduler kubelet kube-proxy kubeadm coredns containerd ctr runc cni-plugins \
	iptables conntrack ip nsenter busybox haproxy3
BOOK_TOOLS := mdbook mdbook-mermaid lychee
LINT_TOOLS := buf cargo-deny helm shellcheck promtool

.PHONY: help tools build test test-corpus test-cluster lint book demo binaries images dist compose compose-down generate proto-baseline

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Fetch every program that the tests and linters need
	@$(NEED) $(BUILD_TOOLS) $(TEST_TOOLS) $(CLUSTER_TOOLS) $(LINT_TOOLS) $(BOOK_TOOLS)

build: ## Build the binaries and the tests, unoptimised
	@$(NEED) $(BUILD_TOOLS)
	$(DEBUG_BUILD) --tests

test: build ## Run every test that needs neither a corpus nor root: [TEST=NAME]
	@$(NEED) $(if $(TEST),,$(TEST_TOOLS))
	TOWLINE_FETCH_TOOLS=1 $(CARGO) test $(PACKAGES) --no-fail-fast -- --test-threads $(THREADS) $(TEST)

test-corpus: build ## Run the tests on published data: CORPUS=DIR
	@test -d "$(CORPUS)" || { echo "Name the corpus: make test-corpus CORPUS=DIR" >&2; exit 1; }
	@$(NEED) $(TEST_TOOLS)
	$(CARGO) test $(PACKAGES) --tests --no-fail-fast -- --test-threads $(THREADS) --ignored $(or $(TEST),corpus_)

test-cluster: build ## Run the tests that need a kubelet, Docker or HAProxy 3, as root
	@$(NEED) $(TEST_TOOLS) $(CLUSTER_TOOLS) docker
	$(CARGO) test $(PACKAGES) --tests --no-fail-fast -- --test-threads 1 --ignored $(or $(TEST),::cluster_)

# Upstream's programs listen on every interface, so they get a network with nothing but loopback.
.PHONY: interop
interop: build ## Run beside upstream's olm and swap with its catalog: PEER_BIN=DIR CORPUS=DIR [TEST=NAME]
	@test -x "$(PEER_BIN)/olm" -a -x "$(PEER_BIN)/catalog" || \
		{ echo "Name the folder with upstream's olm and catalog: make interop PEER_BIN=DIR" >&2; exit 1; }
	@test -d "$(CORPUS)" || { echo "OLM's own CRDs come from the corpus: add CORPUS=DIR" >&2; exit 1; }
	@$(NEED) $(DEMO_TOOLS) ip
	PEER_BIN=$(abspath $(PEER_BIN)) unshare --net --map-root-user sh -c 'ip link set lo up && exec "$$@"' sh \
		$(CARGO) test $(PACKAGES) --tests -- --test-threads 1 --ignored --nocapture $(or $(TEST),interop_)
.PHONY: bench soak

bench: ## Measure a release build: ROWS="installs catalog", PEER_BIN=DIR with upstream's programs
	@$(NEED) $(BUILD_TOOLS) $(DEMO_TOOLS) ip curl
	$(CARGO) build --release --workspace --exclude towline-fuzz --bins
	$(TARGET)/release/towline-bench --out $(TARGET)/bench $(if $(PEER_BIN),--peer-bin "$(PEER_BIN)") $(ROWS)

soak: build ## Break things for 30 minutes while operators come and go: MINUTES=N, SEED=N
	@$(NEED) $(DEMO_TOOLS)
	SOAK_MINUTES=$(MINUTES) SOAK_SEED=$(SEED) $(CARGO) test $(PACKAGES) --tests -- --ignored --nocapture soak::long

.PHONY: fuzz
fuzz: ## Fuzz the parsers with libFuzzer: [SECONDS_EACH=N] [TARGETS="range layer"]
	@$(NEED) $(BUILD_TOOLS) g++
	CARGO="$(CARGO)" fuzz/run.sh $(TARGET)/fuzzing $(or $(SECONDS_EACH),600) $(TARGETS)

lint: ## Check formatting, Rust, shell scripts, protos, the chart, the alerts and the dependencies
	@$(NEED) $(BUILD_TOOLS) $(LINT_TOOLS)
	$(CARGO) fmt --all --check
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	buf lint
	buf breaking --against proto/baseline.binpb
	helm lint --strict --quiet $(CHART)
	promtool check rules deploy/alerts/alerts.yaml
	scripts/check-dependencies.sh
	$(CARGO) clippy $(PACKAGES) --all-targets --features towline-fuzz/driver -- -D warnings

# Mermaid's scripts are not in the repository, so the book is built from a copy that gets them.
book: ## Build the manual into target/book/html, and check its links
	@$(NEED) $(BOOK_TOOLS)
	lychee --offline --include-fragments --no-progress README.md CHANGELOG.md docs
	rm -rf $(TARGET)/book
	mkdir -p $(TARGET)/book
	cp -R book.toml docs $(TARGET)/book
	RUST_LOG=error mdbook-mermaid install $(TARGET)/book
	cd $(TARGET)/book && mdbook build --dest-dir html
	lychee --offline --include-fragments --no-progress --exclude-path 404.html $(TARGET)/book/html

demo: ## Install and upgrade an operator on a throw-away control plane: [STAY=1] [BUNDLES=DIR] [PACKAGE=NAME]
	@$(NEED) $(BUILD_TOOLS) $(DEMO_TOOLS) $(if $(STAY),kubectl)
	$(CARGO) build $(PACKAGES) --bin towline --bin towline-demo --examples
	@$(TARGET)/debug/towline-demo "$(BUNDLES)" "$(PACKAGE)" "$(if $(STAY),$(TARGET)/demo.env)"

compose: ## Run the four services, a control plane, a proxy and Prometheus in Docker
	@$(NEED) $(BUILD_TOOLS) $(DEMO_TOOLS) kubectl prometheus openssl docker
	$(DEBUG_BUILD)
	deploy/compose/compose.sh up $(TARGET)/debug

compose-down: ## Stop what `make compose` started
	deploy/compose/compose.sh down

binaries:
	@$(NEED) $(BUILD_TOOLS)
	$(CARGO) build --locked --profile $(PROFILE)

images: binaries ## Write an image archive for each binary to dist/images: [REPOSITORY=...] [TAG=...]
	for program in $(PROGRAMS); do \
	  deploy/images/pack.sh $(REPOSITORY)/$$program:$(TAG) dist/images/$$program.tar $(OUTPUT)/$$program || exit; \
	done

dist: binaries ## Write a release archive, the packaged chart and their checksums to dist
	@$(NEED) helm
	rm -rf dist/$(ARCHIVE)
	install -D -t dist/$(ARCHIVE)/bin $(addprefix $(OUTPUT)/,$(PROGRAMS))
	ln -s towline dist/$(ARCHIVE)/bin/kubectl-towline
	cp -R LICENSE README.md CHANGELOG.md docs examples dist/$(ARCHIVE)
	tar -C dist --sort=name --owner=0 --group=0 -czf dist/$(ARCHIVE).tar.gz $(ARCHIVE)
	rm -rf dist/$(ARCHIVE)
	helm package $(CHART) --destination dist
	cd dist && sha256sum $(ARCHIVE).tar.gz towline-$(VERSION).tgz >SHA256SUMS

generate: ## Rewrite the chart's CRDs, the dashboards, the manual's references and the snapshots
	@$(NEED) $(BUILD_TOOLS) jq
	for name in fleet catalogs installs node-config gate; do \
	  jq -n --arg name $$name -f deploy/dashboards.jq >deploy/dashboards/$$name.json || exit; \
	done
	$(DEBUG_BUILD)
	$(TARGET)/debug/towline crds >$(CHART)/files/crds.yaml
	$(TARGET)/debug/towline crds --olm >$(CHART)/files/olm-crds.yaml
	UPDATE_EXPECT=1 $(CARGO) test $(PACKAGES) --bins -- --test-threads 1 reference:: _terminal

proto-baseline: ## Record the protos as those that later changes must not break
	@$(NEED) buf
	buf build --exclude-source-info --output proto/baseline.binpb
