PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# Pinned for development only; the package itself takes any recent torch.
TORCH := torch==2.13.0
SOURCES := pyproject.toml setup.py $(wildcard src/avfeed/_ops/csrc/*)
ENGINE := base plan ops transforms storage media catalog scan fill recipes loader cli released
TEST_TOOLS := hypothesis psutil pytest pytest-timeout
# What the drop-ins' projects pin. PyPI has no small build of an old torch, and conda-forge does.
OLDEST := python=3.10 numpy=1.26.4 'pytorch=2.0.0=cpu_generic*'

# The tests start hundreds of interpreters, which should not each compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint docs bench gpu routes oldest lowest newest

demo: .venv/core
	$(BIN)/avfeed demo

# Three processes keep two cores busy, since many tests wait for a server or a timeout.
test: lint docs
	$(BIN)/pytest -n 3 --dist worksteal --other-suites

# One case of each test that is not marked slow.
quick: .venv/dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow" --cases 1

# mypy runs again to catch what Python 3.10 lacks. There, some of the newest NumPy's annotations turn into Any.
lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 --no-warn-return-any
	$(BIN)/lint-imports

# The manual and the API reference, as a site in site/. A warning is an error.
docs: .venv/dev
	$(BIN)/mkdocs build

# For real media: make bench ARGS="--media FOLDER"
bench: .venv/bench
	$(BIN)/python -m benchmarks $(ARGS)

# The CUDA tests and benchmark, in under 8 minutes. It installs nothing: PYTHON must have a CUDA torch and the rest.
gpu:
	$(PYTHON) -m tests.gpu

# Installs from a wheel, an sdist and a git URL, each into an empty environment, and runs the demo there.
routes: .venv/dev
	$(BIN)/pytest tests/install/routes.py

# Installs the checkout beside an old Python, NumPy and torch as a user would, and runs the tests not marked slow there.
oldest:
	rm -rf .venv-oldest build
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-oldest" --override-channels --channel conda-forge $(OLDEST) pip
	.venv-oldest/bin/pip install --quiet ".[torch,s3,tts]" "transformers<4.50" $(TEST_TOOLS) omegaconf pytest-xdist
	.venv-oldest/bin/pytest -n 2 --dist worksteal -m "not slow" $(ARGS) \
		tests/install/oldest.py $(addprefix tests/,$(ENGINE) prepare report compat)

# The engine's torch-free tests, on the lowest or the newest dependencies that pyproject.toml allows.
# For another Python too: make newest PYTHON=python3.14
lowest: PINS = $(shell sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml)
lowest newest:
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/pip install --quiet --editable . $(PINS) $(TEST_TOOLS)
	.venv-$@/bin/pytest -m "not slow" $$(grep -rL "^import torch" --include "test_*.py" $(addprefix tests/,$(ENGINE)))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: $(SOURCES) | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/dev .venv/bench: $(SOURCES) | $(BIN)/python
	$(PIP) $(TORCH)
	$(PIP) --editable ".[$(@F)]"
	@touch $@ .venv/core
