PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.14.1 torchvision==0.29.1
NATIVE_SOURCES := $(shell find ops tests -name '*.h' -o -name '*.cc')
PYTHON_SOURCES := $(shell find python export -name '*.py')

.PHONY: demo test lint format bench

demo: .venv/installed
	$(BIN)/ortdeform demo

test: .venv/installed
	$(BIN)/pytest

bench: .venv/installed
	$(BIN)/python benchmarks/convolution.py

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# An editable install lists the Python files and holds the compiled library, so it depends on both.
.venv/installed: pyproject.toml CMakeLists.txt $(wildcard cmake/*) $(NATIVE_SOURCES) $(PYTHON_SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]' --config-settings=build-dir=build/editable
	touch $@
