# Each target makes its own environment in .venv, so only Python 3.11+ and make are needed.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/core
	$(BIN)/bitsieve demo

test: .venv/test
	$(BIN)/pytest -q -n auto --dist loadgroup

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python -m benchmarks $(or $(ARGS),scan)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/test .venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$(@F)]'
	touch $@
