CARGO ?= cargo
TOOLS := $(abspath target/tools)

.PHONY: build test e2e lint bench

build:
	$(CARGO) build --locked --release

# Needs only Rust, git and a C compiler. As root, it covers both root and an ordinary user.
test:
	$(CARGO) test --locked --workspace

# The tests with real toolchains, servers, clients and a virtual machine. It installs them, on Debian.
e2e:
	tests/install-tools e2e $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) $(CARGO) test --locked --workspace --test e2e -- --ignored

lint:
	tests/install-tools lint $(TOOLS)
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(TOOLS)/node_modules/.bin/buf lint

bench:
	$(CARGO) bench --locked --bench overhead
