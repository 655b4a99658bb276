PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint install extras gpu-compiler bench

demo: .venv/installed
	$(BIN)/python -m consign_jax.main --config configs/demo.py

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not long"

test-long: .venv/installed-dev gpu-compiler
	$(BIN)/python -m pytest -n 2 -m long

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a GPU, first install the cuda extra. ARGS=--quick suits a CPU.
bench: .venv/installed
	$(BIN)/python -m pip install --quiet -e ".[bench]"
	$(BIN)/python tools/bench.py $(ARGS)

install: .venv/installed

# The optional parts and the test oracles: several GB.
extras: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --no-compile -e ".[pose,tfds,web,oracles]"

# XLA's compiler for NVIDIA cards, for `tools/bench.py --compile-for`. It needs no card, and exists only for Linux.
gpu-compiler: .venv/installed-gpu-compiler

.venv/installed-gpu-compiler: .venv/installed
	if [ "$$(uname)" = Linux ]; then \
		version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
		$(BIN)/python -m pip install --quiet --upgrade --target .venv/gpu-compiler \
			jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version nvidia-cuda-nvcc; \
	fi
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@
