CARGO ?= cargo
ROOT := $(abspath ../..)
INSTALLED := node_modules/.package-lock.json

.PHONY: lint test

# All three cover the source and the tests.
lint: $(INSTALLED)
	node generate.js
	node_modules/.bin/tsc
	node_modules/.bin/eslint --max-warnings 0 .
	node_modules/.bin/prettier --log-level warn --check --ignore-path $(ROOT)/.gitignore .

# PALIER=PATH names a binary that is already built. ARGS name the tests' files to run, such as `streams`.
test: $(INSTALLED)
ifndef PALIER
	cd $(ROOT) && $(CARGO) test --locked --workspace --test e2e --no-run
endif
	tests/run $(or $(PALIER),$(or $(CARGO_TARGET_DIR),$(ROOT)/target)/debug/palier) $(ARGS)

$(INSTALLED): package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund --loglevel error
