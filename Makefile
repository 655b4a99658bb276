PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install extras

demo: .venv/installed
	$(BIN)/python -m consign_jax.main --config configs/demo.py

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# The optional parts and the test oracles: several GB.
extras: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --no-compile -e ".[pose,tfds,oracles]"

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@
