PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# Pinned for development only; the package itself takes any recent torch.
TORCH := torch==2.13.0
SOURCES := pyproject.toml setup.py $(wildcard src/avfeed/_ops/csrc/*)

.PHONY: demo test quick lint bench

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
	$(BIN)/lint-imports

# For real media: make bench ARGS="--media FOLDER"
bench: .venv/bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: $(SOURCES) | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/dev .venv/bench: $(SOURCES) | $(BIN)/python
	$(PIP) $(TORCH)
	$(PIP) --editable ".[$(@F)]"
	@touch $@ .venv/core
