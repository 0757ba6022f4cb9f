# Every target sets up what it needs first. `make env CONDA=` uses venv and pip even if conda is here.
VENV ?= .venv
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
PYTHON ?= python3
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
PARALLEL ?= -n 2 --dist loadscope
NBVAL := --nbval --nbval-current-env --nbval-cell-timeout 900

.PHONY: env run lab lint bytecode test test-full test-newest test-card bench notebooks

env: $(VENV)/.ready

$(VENV)/.ready: environment.yml pyproject.toml
ifneq ($(CONDA),)
	test -x $(BIN)/python || "$(CONDA)" env create --yes --quiet --prefix "$(abspath $(VENV))" --file environment.yml
else
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
endif
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# The interpreter and the CMake of the Cambricon SDK. Only conda has them; without it, the tests that need them skip.
.venv-legacy/.ready: Makefile
ifneq ($(CONDA),)
	test -x .venv-legacy/bin/python || "$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/.venv-legacy" --override-channels --channel conda-forge python=3.5 pip
	test -x .venv-legacy/cmake/bin/cmake || "$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/.venv-legacy/cmake" --override-channels --channel conda-forge cmake=3.5
	.venv-legacy/bin/python -m pip install --quiet torch==1.3.1 pillow
	touch $@
endif

run: env
	$(BIN)/portbook run

lab: env
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter lab --notebook-dir notebooks notebooks/01_load_model.ipynb $(LAB_OPTIONS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The tests start many processes. Under PYTHONDONTWRITEBYTECODE, each would compile the library again.
bytecode: env
	$(BIN)/python -m compileall -q lib

test: bytecode
	$(PYTEST) $(PARALLEL) -m "not full" $(NBVAL) notebooks tests --ignore tests/benchmarks --ignore notebooks/runs --ignore notebooks/cases/runs

test-full: bytecode .venv-legacy/.ready
	$(PYTEST) $(PARALLEL) -m full tests --ignore tests/test_every_target.py --ignore tests/benchmarks

# The demo, from compiling to `portbook measure`. With a real SDK and card:
#   make test-card VENDOR_PYTHON=/path/to/the/sdk/python TARGET=mlu270
# Without VENDOR_PYTHON it runs against the test doubles.
test-card: env
	PORTBOOK_VENDOR_PYTHON="$(VENDOR_PYTHON)" PORTBOOK_TARGET="$(TARGET)" $(PYTEST) -s -q tests/board/test_card.py

# PyPI's newest torch, in an environment of its own. Each call upgrades it.
NEWEST := .venv-newest
test-newest: bytecode .venv-legacy/.ready
	test -x $(NEWEST)/bin/python || $(BIN)/uv venv --quiet --python $(BIN)/python $(NEWEST)
	$(BIN)/uv pip install --quiet --upgrade --compile-bytecode --python $(NEWEST)/bin/python --editable ".[dev]"
	$(NEWEST)/bin/python -c "import torch; print('torch', torch.__version__)"
	$(NEWEST)/bin/python -m pytest $(PARALLEL) $(NBVAL) -m "newest or not full" notebooks/04_trace.ipynb notebooks/cases/albef.ipynb \
		tests/test_every_target.py tests/core/test_torch_private.py tests/check/test_cases.py tests/trace tests/save tests/targets

bench: env
	$(PYTEST) -s -q tests/benchmarks

notebooks: env
	$(BIN)/python scripts/refresh_notebooks.py
