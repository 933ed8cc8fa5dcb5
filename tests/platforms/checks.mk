# The checks on other systems, processors and versions. docs/testing.md lists them.
.PHONY: test-packages test-platforms test-runtimes test-oldest test-arm test-windows test-macos test-node

test-packages: dist
	$(BIN)/pytest tests/platforms/test_packages.py

test-platforms: test-runtimes test-oldest test-arm test-windows test-macos test-node
	$(BIN)/pytest tests/platforms/test_processors.py

test-node: .venv/installed build/node
	$(BIN)/pytest tests/platforms/test_node.py

# Its script would only download CUDA's provider.
build/node:
	npm install --silent --ignore-scripts --prefix $@ onnxruntime-node

RUNTIMES := 1.17.3 1.20.1 1.23.2 1.25.0
OPERATOR_TESTS := $(addprefix tests/ops/test_,parity.py odd_values.py sample_sums.py refusals.py int8.py fused_layers.py)
FILE_TESTS := tests/storage/test_stored.py tests/platforms/test_written_files.py
# The others need no ONNX Runtime, or need its own DeformConv or its newest quantiser.
ON_ANY_RUNTIME := not (emulated or stock or composes or keeps_its)

test-runtimes: .venv/installed $(addprefix build/onnxruntime-,1.16.3 $(RUNTIMES))
	PYTHONPATH=build/onnxruntime-1.16.3 $(BIN)/pytest tests/platforms/test_too_old.py
	for folder in $(addprefix build/onnxruntime-,$(RUNTIMES)) ''; do \
	  PYTHONPATH=$$folder $(BIN)/ortdeform info | grep '^onnxruntime' && \
	  PYTHONPATH=$$folder $(BIN)/pytest -q $(OPERATOR_TESTS) $(FILE_TESTS) -k '$(ON_ANY_RUNTIME)' || exit; \
	done

# These test the kernels, which no Python package changes.
NOT_ON_THE_OLDEST := cmake cuda_build cuda_kernels parity odd_values int8 int16 refusals references

test-oldest: build/oldest/installed
	LD_LIBRARY_PATH=$(CURDIR)/build/oldest/lib OMP_NUM_THREADS=1 \
	  build/oldest/bin/python -m pytest --numprocesses 2 --dist loadfile tests \
	  tests/platforms/test_written_files.py $(NOT_ON_THE_OLDEST:%=--ignore tests/ops/test_%.py) -k 'not emulated'

ARM := -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_EXE_LINKER_FLAGS=-static

# GCC 12 cannot choose the dot product at run time, and Clang can.
test-arm: .venv/installed
	$(call native,gcc,$(ARM) -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++)
	$(call native,clang,$(ARM) -DCMAKE_CXX_COMPILER=$(CLANG) -DCMAKE_CXX_COMPILER_TARGET=aarch64-linux-gnu)
	ORTDEFORM_ARM='build/gcc:neon build/clang:neondot' \
	  $(BIN)/pytest -q $(OPERATOR_TESTS) tests/ops/test_references.py -k aarch64

build/onnxruntime-1.%: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --target $@ onnxruntime==1.$* $(if $(filter 16.% 17.%,$*),'numpy<2' 'ml_dtypes<0.6')

PACKAGES_oldest := 'pytorch=2.9.1=cpu*' 'torchvision=0.24.1=cpu*'

# Each floor in pyproject.toml, but for ONNX Runtime's, which test-runtimes has.
build/oldest/installed: $(SOURCES) | build/oldest/bin/pip
	grep -oE '"[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+"' pyproject.toml | grep -v onnxruntime | \
	  sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/floors.txt
	$(@D)/bin/pip install --quiet --constraint $(@D)/floors.txt scikit-build-core pybind11
	$(@D)/bin/pip install --quiet --constraint $(@D)/floors.txt --no-build-isolation \
	  '.[cpu,opencv,plot,ray,train]' -C cmake.define.ORTDEFORM_CUDA=OFF -C build-dir=$(@D)/build \
	  deform-conv2d-onnx-exporter httpx onnxruntime-extensions openvino playwright pytest pytest-xdist safetensors tifffile
	touch $@

ZIG := $(CURDIR)/build/zig/ziglang/zig
TOOLCHAIN := $(CURDIR)/tests/platforms/zig.cmake
WINDOWS := $(CURDIR)/build/windows
WINE := tests/platforms/wine.sh
WINDOWS_PYTHON := $(WINE) build/windows/env/Scripts/python.exe

test-windows: build/windows/installed
	$(WINDOWS_PYTHON) -m pytest -q --numprocesses 2 --dist loadfile @tests/platforms/any_system.txt

build/windows/python:
	$(CONDA_CREATE) --platform win-64 --prefix ./$@ python=3.11

build/windows/env: | build/zig build/windows/python
	$(WINE) winecfg -v win10
	$(ZIG) cc -target x86_64-windows-gnu -O3 -shared tests/platforms/bcryptprimitives.cc \
	  -o $(@D)/python/bcryptprimitives.dll
	$(WINE) $(@D)/python/python.exe -m venv $@

build/windows/installed: build/windows/built | build/windows/env
	$(WINDOWS_PYTHON) -m pip uninstall --quiet --yes ortdeform
	$(WINDOWS_PYTHON) -m pip install --quiet --no-compile $(TORCH) "$$(ls $(@D)/*.whl)[cpu,test]"
	touch $@

build/windows/built: $(SOURCES) | build/zig build/windows/python
	ZIG="$(ZIG)" ZIG_TARGET=x86_64-windows-gnu _PYTHON_HOST_PLATFORM=win-amd64 \
	  $(BIN)/pip wheel --quiet --no-deps --wheel-dir $(@D) . -C build-dir=$(@D)/cmake \
	  -C cmake.toolchain-file="$(TOOLCHAIN)" -C cmake.define.PYTHON_MODULE_EXTENSION=.pyd \
	  -C cmake.define.Python_INCLUDE_DIR="$(WINDOWS)/python/include" \
	  -C cmake.define.Python_LIBRARY="$(WINDOWS)/python/libs/python311.lib"
	touch $@

# It is only compiled and linked: nothing here can run it.
test-macos: | build/zig
	export ZIG="$(ZIG)" ZIG_TARGET=aarch64-macos; \
	  cmake -S . -B build/macos --log-level=WARNING --toolchain "$(TOOLCHAIN)" && \
	  cmake --build build/macos -j $(shell nproc)

build/zig: | $(BIN)/pip
	$(BIN)/pip install --quiet --target $@ 'ziglang~=0.17.1'
