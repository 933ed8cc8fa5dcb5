PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.14.1 torchvision==0.29.1
NATIVE_SOURCES := $(shell find ops tests examples -name '*.h' -o -name '*.cc' -o -name '*.cu')
PYTHON_SOURCES := $(shell find python export -name '*.py' -o -name '*.onnxtxt' -o -name '*.html')
SOURCES := pyproject.toml CMakeLists.txt $(wildcard cmake/*) $(NATIVE_SOURCES) $(PYTHON_SOURCES)
found = $$(sed -n 's/^$(1)_INCLUDE_DIR:PATH=//p' build/find-headers/CMakeCache.txt)

.PHONY: demo test bench bench-networks dist headers lint format

demo: .venv/installed
	$(BIN)/ortdeform demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

bench: demo
	$(BIN)/python benchmarks/operators.py --chart build/performance.png
	for name in precisions scaling training long_life; do $(BIN)/python benchmarks/$$name.py || exit; done
	$(BIN)/python benchmarks/large_pictures.py demo-output/detector.onnx
	$(BIN)/python benchmarks/serving.py demo-output/detector.onnx export/ortdeform_torch/demo/assets/*.jpg

bench-networks: .venv/installed build/networks/exported
	for set in tuned unseen attention; do $(BIN)/python benchmarks/network.py build/networks/$$set/*.onnx || exit; done
	$(BIN)/python benchmarks/opening.py build/networks/tuned/*.onnx build/networks/attention/*.onnx

build/networks/exported: | .venv/installed build/mmcv/installed
	$(BIN)/python benchmarks/network_models.py $(@D)
	$(BIN)/python benchmarks/attention_networks.py $(@D)/attention
	PYTHONPATH=tests/helpers build/mmcv/bin/python tests/libraries/export_mmdetection.py $(@D)/tuned
	touch $@

# A source archive, and from it a wheel that other machines can install.
dist: .venv/installed
	rm -rf dist build/dist
	$(BIN)/python -m build --outdir build/dist
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/dist/*.whl
	cp build/dist/*.tar.gz dist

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
.venv/installed: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]' --config-settings=build-dir=build/editable
	touch $@

include tests/checks.mk
