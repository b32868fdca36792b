# Every target sets up its own environment in .venv. Only Python 3.11+ and make are needed.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEV_INSTALLED := .venv/installed-dev
INTEROP_INSTALLED := .venv/installed-interop
BROWSER_INSTALLED := .venv/installed-browser

# The tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lit lint test-interop test-browser fuzz mutants bench peers docs clean

demo: $(INSTALLED)
	$(BIN)/tile-run examples/attention.mlir --check

test: pytest lint lit

# BLAS's threads would only fight the test workers for the cores.
pytest: $(DEV_INSTALLED)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal --durations 10

lit: $(DEV_INSTALLED)
	$(BIN)/lit -sv test

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/basedpyright

# PyTorch, real models and the vendor's verifier. The types of frontend/pytorch need PyTorch too.
# `make test-interop SELECT=` adds the tests that CI has no time for.
SELECT ?= not exhaustive

test-interop: $(INTEROP_INSTALLED)
	$(BIN)/basedpyright --project frontend/pytorch/pyrightconfig.json
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 -p no:logging -m "$(SELECT)" test/interop

# The HTML report, in the `chromium` that is on the path.
test-browser: $(BROWSER_INSTALLED)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest test/browser

# As in: make fuzz COUNT=5000 SEED=0 JOBS=2
COUNT ?= 500
SEED ?= 0
JOBS ?= 2
FUZZ = PYTHONPATH=test OPENBLAS_NUM_THREADS=1 $(BIN)/python -m

fuzz: $(INSTALLED)
	$(FUZZ) fuzz --count $(COUNT) --seed $(SEED) --jobs $(JOBS)
	$(FUZZ) fuzz.kernels --count $(COUNT) --seed $(SEED) --jobs $(JOBS)
	$(FUZZ) bad_input --count $(COUNT) --seed $(SEED)

mutants: $(INSTALLED)
	$(FUZZ) fuzz.mutation --count $(COUNT) --seed $(SEED) --jobs $(JOBS)

bench: $(INSTALLED)
	@missed=; for script in $(sort $(wildcard benchmarks/*.py)); do \
		echo; echo "$$script"; $(BIN)/python "$$script" || missed="$$missed $$script"; \
	done; [ -z "$$missed" ] || { echo "failed or missed a target:$$missed"; exit 1; }

# What the benchmarks compare with. PyPTO has a licence and an environment of its own.
peers: $(INTEROP_INSTALLED)
	$(PYTHON) -m venv .venv-pypto
	.venv-pypto/bin/pip install --quiet --disable-pip-version-check torch==2.13.0 numpy pypto==0.2.0

docs: $(INSTALLED)
	$(BIN)/python -m tilec.tools.catalog > docs/ops.md

clean:
	rm -rf .venv .venv-pypto build *.egg-info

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

$(INTEROP_INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev,interop]'
	@touch $@ $(DEV_INSTALLED) $(INSTALLED)

$(BROWSER_INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev,browser]'
	@touch $@ $(DEV_INSTALLED) $(INSTALLED)
