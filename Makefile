PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.14.1 torchvision==0.29.1
NATIVE_SOURCES := $(shell find ops tests -name '*.h' -o -name '*.cc' -o -name '*.cu')
PYTHON_SOURCES := $(shell find python export -name '*.py')
found = $$(sed -n 's/^$(1)_INCLUDE_DIR:PATH=//p' build/find-headers/CMakeCache.txt)

.PHONY: demo test lint format bench headers

demo: .venv/installed
	$(BIN)/ortdeform demo

test: .venv/installed
	$(BIN)/pytest

bench: .venv/installed
	$(BIN)/python benchmarks/operators.py --chart build/performance.png
	$(BIN)/python benchmarks/network.py
	$(BIN)/python benchmarks/scaling.py

# For a machine with no network: see docs/cuda.md.
headers:
	cmake -S . -B build/find-headers -DORTDEFORM_CUDA=OFF
	mkdir -p build/headers/include/onnxruntime
	cp "$(call found,ONNXRUNTIME)"/*.h build/headers/include/onnxruntime
	cp -r "$(call found,HIGHWAY)/hwy" build/headers/include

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
