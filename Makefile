PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.14.1 torchvision==0.29.1
NATIVE_SOURCES := $(shell find ops tests examples -name '*.h' -o -name '*.cc' -o -name '*.cu')
PYTHON_SOURCES := $(shell find python export -name '*.py' -o -name '*.onnxtxt' -o -name '*.html')
SOURCES := pyproject.toml CMakeLists.txt $(wildcard cmake/*) $(NATIVE_SOURCES) $(PYTHON_SOURCES)
ORTDEFORM_CUDA ?= AUTO
CONDA_CREATE := micromamba create --quiet --yes --channel conda-forge

.PHONY: demo test bench bench-networks dist headers lint format

demo: $(firstword $(wildcard .venv/installed) .venv/for-demo)
	$(BIN)/ortdeform demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

bench: .venv/installed
	$(BIN)/ortdeform demo
	$(BIN)/python benchmarks/operators.py --chart build/performance.png
	for name in precisions scaling training_convolution training_pooling long_life; do $(BIN)/python benchmarks/$$name.py || exit; done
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

MACHINE := $(shell uname -m)
CONDA_LINUX := linux-$(MACHINE:x86_64=64)
DIST_CXX := $(CURDIR)/build/manylinux/bin/$(MACHINE)-conda-linux-gnu-g++

# A source archive, and from it a wheel for every Linux that ONNX Runtime's own runs on.
dist: .venv/installed build/manylinux
	rm -rf dist build/dist
	CXX="$(DIST_CXX)" CUDAHOSTCXX="$(DIST_CXX)" LDFLAGS='-static-libstdc++ -Wl,--exclude-libs,ALL' \
	  $(BIN)/python -m build --outdir build/dist
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --plat manylinux_2_28_$(MACHINE) --wheel-dir dist build/dist/*.whl
	$(BIN)/python .ci/archive_library.py dist/*.whl
	cp build/dist/*.tar.gz dist

# The compiler and the glibc of the release's image.
build/manylinux:
	$(CONDA_CREATE) --prefix ./$@ gxx_impl_$(CONDA_LINUX)=14 sysroot_$(CONDA_LINUX)=2.28

# For a machine with no network: see docs/cuda.md.
headers:
	cmake --fresh -S . -B build/find-headers -DORTDEFORM_CUDA=OFF -DORTDEFORM_FILL_THIRD_PARTY=ON

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

INSTALL := $(BIN)/pip install --quiet
# An editable install lists the Python files and holds the compiled library, so it depends on both.
editable = --no-build-isolation --config-settings=build-dir=build/editable \
	--config-settings=cmake.define.ORTDEFORM_CUDA=$(1) --editable

$(BIN)/pip:
	@echo "Making a Python environment in .venv"
	@$(PYTHON) -m venv .venv

.venv/build-tools: | $(BIN)/pip
	@$(INSTALL) scikit-build-core pybind11 cmake
	@touch $@

.venv/torch: | $(BIN)/pip
	@echo "Installing PyTorch, which is a few gigabytes"
	@$(INSTALL) --no-compile $(TORCH)
	@touch $@

.venv/cpu-kernels: $(SOURCES) | .venv/build-tools
	@echo "Compiling the CPU kernels, which takes a minute or two"
	@$(INSTALL) --no-deps $(call editable,OFF) .
	@touch $@

.venv/for-demo: $(SOURCES) | $(BIN)/pip
	@$(MAKE) --no-print-directory --jobs 2 .venv/torch .venv/cpu-kernels
	@echo "Installing ONNX Runtime and the exporter's packages"
	@$(INSTALL) --no-compile $(call editable,OFF) '.[cpu,torch]'
	@touch $@

.venv/installed: $(SOURCES) | .venv/build-tools
	@echo "Compiling the kernels, with CUDA's where nvcc is found, and installing all that the tests need"
	@$(INSTALL) $(TORCH) $(call editable,$(ORTDEFORM_CUDA)) '.[dev]'
	@touch $@

include tests/checks.mk tests/platforms/checks.mk
