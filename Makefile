# `make help` lists the targets. Those that need more than the checkout do their own set-up.
#
#   SLURM_SOURCE=DIR  builds against a site's own Slurm tree, in place of Debian's source package
#   SPULSE_CACHE=DIR  holds what set-up fetches or compiles; by default ~/.cache/spulse

SPULSE_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/spulse
export SPULSE_CACHE

# Installs what the build needs, then runs the command that follows with it in the environment.
WITH_DEPS := scripts/with-deps
CARGO := $(WITH_DEPS) cargo
# Slurm runs jobs as their owners, so whatever starts it runs as root. The build does not.
AS_ROOT := --config "target.'cfg(all())'.runner='$(CURDIR)/scripts/as-root'"
# The end-to-end tests mostly wait, so more of them run at once than there are cores.
TEST_THREADS ?= 4

.DEFAULT_GOAL := build
.PHONY: bench build demo help lint setup test test-shuffle
# Set-up steps share apt's lock and the cache.
.NOTPARALLEL:

# With a shared RocksDB every command would start 7 ms later, and the binary could not be copied to another host.
build bench: export ROCKSDB_STATIC = 1

build: ## Build target/release/spulse and target/release/libspulse.so
	$(CARGO) build --release --locked --workspace

setup: ## Install Slurm and the other programs that the tests and the demo run
	@scripts/install-packages scripts/packages/build.txt scripts/packages/test.txt
	@scripts/install-grpcurl

lint: ## Check formatting, and run clippy and shellcheck
	@scripts/install-packages scripts/packages/lint.txt
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	grep -rlIE --null --exclude-dir=target --exclude-dir=.git --exclude-dir=dist --exclude='*.rs' \
		--exclude='*.md' --exclude-dir=node_modules '^#!.*[/ ](ba)?sh$$' . | xargs -0 shellcheck -x

test: setup ## Run every test, or with ONLY=WORD those whose name has it
	$(CARGO) build --locked --workspace
	$(CARGO) $(AS_ROOT) test --locked --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS) $(ONLY)
	@# Debian has no grpcurl. Where set-up found none, the run above has listed that test as ignored.
	if $(WITH_DEPS) sh -c 'command -v grpcurl'; then \
		$(CARGO) $(AS_ROOT) test --locked --workspace --test e2e -- --ignored grpcurl::; fi

demo: setup ## Run a private Slurm cluster with Spulse and a varied workload, until Ctrl-C
	$(CARGO) build --locked --workspace --lib --bins --example demo
	@$(WITH_DEPS) scripts/as-root $(or $(CARGO_TARGET_DIR),target)/debug/examples/demo

test-shuffle: setup ## Compare a random workload with Slurm's commands; SPULSE_TEST_SEED=N varies it
	$(CARGO) build --locked --workspace
	$(CARGO) $(AS_ROOT) test --locked --workspace --test e2e -- --ignored shuffle

bench: setup build ## Measure Spulse beside its rivals; TOPIC=NAME picks one, SCALE=0.01 shrinks it
	@scripts/install-duckdb
	$(CARGO) $(AS_ROOT) bench --locked --workspace --bench bench -- $(TOPIC) $(SCALE)

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | sort | expand -t 16

include $(wildcard mk/*.mk)
