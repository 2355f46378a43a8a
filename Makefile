PYTHON ?= python3
BIN := .venv/bin
# The tests start many interpreters, and without bytecode each would compile the package again.
PYTEST := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-fast test-cpu test-gpu test-vllm lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/rlmf run demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The linters use one core, and fill the time that the tests spend waiting.
test: install
	$(MAKE) --jobs 2 lint test-cpu

test-cpu: install
	$(PYTEST)

# The formulas, and the folders of the package that need no model and no real judge.
test-fast: install
	$(PYTEST) tests/test_conformance.py $(addprefix tests/,core data hedges metrics transport)

test-gpu: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest tests/gpu

# Against the `vllm` on the PATH, which may be in another virtualenv. That must hold our dependencies too.
test-vllm: install
	PATH="$$PATH:$(CURDIR)/$(BIN)" $(BIN)/pytest tests/vllm
