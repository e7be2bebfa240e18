CARGO ?= cargo
ROOT := $(abspath ../..)
TOOLS ?= $(ROOT)/target/tools
BIN := $(abspath $(TOOLS))/python-client/bin

.PHONY: lint test generate lock lint-tools

# ruff covers all the Python in the repository, and mypy the package's source and the working-day benchmark.
lint: lint-tools
	cd $(ROOT) && $(BIN)/ruff check --no-cache . && $(BIN)/ruff format --no-cache --check .
	$(BIN)/python generate.py --check
	$(BIN)/mypy --cache-dir $(BIN)/../mypy-cache
	cd $(ROOT)/benches/day && $(BIN)/mypy --strict --ignore-missing-imports --cache-dir $(BIN)/../mypy-cache .

# PALIER=PATH names a binary that is already built. PARTS and ARGS are as tests/run says.
test:
	$(ROOT)/tests/install-tools e2e-python $(abspath $(TOOLS))
	$(ROOT)/tests/install-tools e2e-containers $(abspath $(TOOLS))
ifndef PALIER
	cd $(ROOT) && $(CARGO) test --locked --workspace --test e2e --no-run
endif
	tests/run $(abspath $(TOOLS)) $(or $(PALIER),$(or $(CARGO_TARGET_DIR),$(ROOT)/target)/debug/palier) $(ARGS)

# Rewrites src/palier/_generated from proto/.
generate: lint-tools
	$(BIN)/python generate.py

lock: lint-tools
	$(BIN)/uv pip compile --quiet --upgrade --python-version 3.11 --no-header --no-annotate \
		requirements-dev.in --output-file requirements-dev.txt

lint-tools:
	$(ROOT)/tests/install-tools lint-python $(abspath $(TOOLS))
