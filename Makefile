CARGO ?= cargo
TOOLS := $(abspath target/tools)
PREFIX ?= /usr/local
DEB_DIR ?= target/deb
BUF := $(TOOLS)/node_modules/.bin/buf
API_BASELINE := tests/stored/api.binpb
IS_ROOT := $(filter 0,$(shell id -u))
export PREFIX DESTDIR
.DEFAULT_GOAL := build

# A first try should build quickly. What is packaged or measured gets link-time optimisation.
CARGO_PROFILE := release
deb bench day: CARGO_PROFILE := dist

# These build the binary, unless BINARY names one that is built.
ifndef BINARY
BINARY = $(or $(CARGO_TARGET_DIR),target)/$(CARGO_PROFILE)/palier
install deb tokens day cluster: build
endif

.PHONY: build install uninstall deb test e2e agents lint api-baseline bench tokens day load model vm kernels power-cuts docker cluster fuzz

build:
	$(CARGO) build --locked --profile $(CARGO_PROFILE)

install:
	deploy/files install "$(BINARY)"

uninstall:
	deploy/files uninstall

deb:
	deploy/debian/build "$(BINARY)" "$(DEB_DIR)"

# Needs only Rust, git and a C compiler. As root, it covers both root and an ordinary user, and
# then runs the tests that are ignored because they need root.
test:
	$(CARGO) test --locked --workspace
	$(if $(IS_ROOT),$(CARGO) test --locked --workspace --tests -- --ignored ::as_root_ --skip yolo:: --skip docker:: --skip boundaries::isolated:: --skip host::remote:: --skip host::etc::accounts::)

# The tests with real toolchains, servers and clients. It installs them, on Debian.
e2e:
	tests/install-tools e2e $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) $(CARGO) test --locked --workspace --test e2e -- --ignored --skip power_cuts:: --skip vm:: --skip wrap::agents::others_ \
		--skip where_all_yolo_tests_pass --skip passes_the_boundary_tests $(if $(IS_ROOT),,--skip ::as_root_)
	$(MAKE) -C clients/python test TOOLS=$(TOOLS)
	$(MAKE) -C clients/typescript test

# The other four agents that `palier wrap` has presets for.
agents:
	tests/install-tools agents $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) $(CARGO) test --locked --workspace --test e2e -- --ignored wrap::agents::others_

lint:
	tests/install-tools lint $(TOOLS)
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(TOOLS)/deny/bin/cargo-deny --locked --workspace check licenses
	$(BUF) lint
	$(BUF) breaking --against $(API_BASELINE)
	$(MAKE) -C clients/python lint TOOLS=$(TOOLS)
	$(MAKE) -C clients/typescript lint

# An addition to the API passes `lint` as it is. Run this and commit the result, so that the addition is held to as
# well. It refuses a breaking change.
api-baseline:
	tests/install-tools lint-buf $(TOOLS)
	$(BUF) breaking --against $(API_BASELINE)
	$(BUF) build --exclude-source-info --output $(API_BASELINE)

bench:
	tests/install-tools bench $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) $(CARGO) bench --locked --profile $(CARGO_PROFILE) --bench peers -- $(PARTS)

# Replays a recorded working day through `palier mcp`, and counts the tokens of each form of results.
tokens:
	tests/install-tools tokens $(TOOLS)
	$(TOOLS)/tokens/bin/python benches/day/replay.py "$(BINARY)"

# Times a recorded working day through Palier, unconfined and through the peers. ARGS are as `race.py --help` says.
day:
	tests/install-tools day $(TOOLS)
	/usr/bin/python3 benches/day/race.py "$(BINARY)" --tools $(TOOLS) $(ARGS)

# The load test at full size: 200 sessions and 100,000 calls.
load:
	PALIER_FULL_LOAD=1 $(CARGO) test --locked --release --test e2e -- --nocapture load::

# The model test of undo, with many seeds. The part with a small disk needs root.
model:
	PALIER_TEST_SEEDS=$(or $(PALIER_TEST_SEEDS),300) $(CARGO) test --locked --workspace --test e2e -- --nocapture \
		$(if $(IS_ROOT),--include-ignored) undo::model::

# One test of each protection on Debian's 6.1 and 6.12 kernels in QEMU, and the daemon on aarch64.
vm:
	tests/install-tools e2e-kernels $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) $(CARGO) test --locked --workspace --test e2e -- --ignored vm::on_

# Every boundary test and the oracle, on those two kernels.
kernels:
	tests/install-tools e2e-kernels $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) PALIER_TEST_VM_SECONDS=7200 $(CARGO) test --locked --workspace --release \
		--test e2e -- --ignored --nocapture vm::older_kernels_pass_every

# Kills a virtual machine PALIER_TEST_CUTS times, at moments that PALIER_TEST_SEED chooses.
power-cuts:
	tests/install-tools e2e-kernels $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) $(CARGO) test --locked --workspace --test e2e -- --ignored --nocapture power_cuts::

# The boundary tests in a Docker container, and every `yolo` test that needs an engine, on Docker. It needs root.
docker:
	tests/install-tools e2e $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) $(CARGO) test --locked --workspace --test e2e -- --ignored docker::

# The image and the Helm chart, on a one-node Kubernetes in private namespaces. It needs root.
cluster:
	tests/install-tools cluster $(TOOLS)
	PALIER_TEST_TOOLS=$(TOOLS) tests/cluster/run "$(BINARY)"

fuzz:
	fuzz/run $(or $(SECONDS_EACH),60)
