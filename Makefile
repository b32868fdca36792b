# Every target sets up its own environment in .venv. Only Python 3.11+ and make are needed.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEV_INSTALLED := .venv/installed-dev

.PHONY: demo test lint bench docs clean

demo: $(INSTALLED)
	$(BIN)/tile-run examples/attention.mlir --check

# BLAS's threads would only fight the test workers for the cores.
test: lint
	$(BIN)/lit -sv test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/basedpyright

bench: $(INSTALLED)
	@set -e; for script in $(sort $(wildcard benchmarks/*.py)); do \
		echo "$$script"; $(BIN)/python "$$script"; \
	done

docs: $(INSTALLED)
	$(BIN)/python -m tilec.tools.catalog > docs/ops.md

clean:
	rm -rf .venv build *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "tilec needs Python 3.11 or later; name one, as in: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(DEV_INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(INSTALLED)
