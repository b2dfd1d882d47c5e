PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# Pinned for development only; the package itself takes any recent torch.
TORCH := torch==2.13.0
SOURCES := pyproject.toml setup.py $(wildcard src/avfeed/_ops/csrc/*)
ENGINE := plan ops storage media catalog recipes loader cli
LOWEST := import tomllib; print(*(d.replace(">=", "==") for d in tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]))

.PHONY: demo test quick lint bench routes lowest newest

demo: .venv/core
	$(BIN)/avfeed demo

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

quick: .venv/dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 --no-warn-return-any
	$(BIN)/lint-imports

# For real media: make bench ARGS="--media FOLDER"
bench: .venv/bench
	$(BIN)/python -m benchmarks $(ARGS)

# Installs from a wheel, an sdist and a git URL, each into an empty environment, and runs the demo there.
routes: .venv/dev
	$(BIN)/pytest tests/install/routes.py

# The engine's torch-free tests, on the lowest or the newest dependencies that pyproject.toml allows.
# For another Python too: make newest PYTHON=python3.14
lowest: PINS = $$($(PYTHON) -c '$(LOWEST)')
lowest newest:
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/pip install --quiet --editable . $(PINS) hypothesis psutil pytest pytest-timeout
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
