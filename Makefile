PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.14.1 torchvision==0.29.1
CONDA_CREATE := micromamba create --quiet --yes --channel conda-forge python=3.12 pip
NATIVE_SOURCES := $(shell find ops tests examples -name '*.h' -o -name '*.cc' -o -name '*.cu')
PYTHON_SOURCES := $(shell find python export -name '*.py' -o -name '*.onnxtxt' -o -name '*.html')
SOURCES := pyproject.toml CMakeLists.txt $(wildcard cmake/*) $(NATIVE_SOURCES) $(PYTHON_SOURCES)
found = $$(sed -n 's/^$(1)_INCLUDE_DIR:PATH=//p' build/find-headers/CMakeCache.txt)

CASES ?= 100000
SECONDS ?= 600
JOBS := -j $(shell nproc)
CLANG := clang++-19

.PHONY: demo test test-libraries sanitize sanitize-threads fuzz test-platforms dist test-dist
.PHONY: lint format bench headers

demo: .venv/installed
	$(BIN)/ortdeform demo

test: .venv/installed
	$(BIN)/pytest

# Real mmcv and detectron2, from conda-forge. In one environment they would get an old PyTorch.
# DETR's weights are downloaded.
test-libraries: .venv/installed build/mmcv/installed build/detectron2/installed build/onnxruntime-cpp
	build/mmcv/bin/python -m pytest tests/libraries/test_mmcv.py
	build/detectron2/bin/python -m pytest tests/libraries/test_detectron2.py
	$(BIN)/pytest tests/libraries/test_detr.py tests/libraries/test_cpp_example.py

# $(call native,FOLDER,OPTIONS) builds tests/native.
native = cmake -S tests/native -B build/$(1) --log-level=WARNING $(2) && cmake --build build/$(1) $(JOBS)
MEMORY := -DCMAKE_CXX_COMPILER=$(CLANG) -DSANITIZE=address,undefined

sanitize:
	$(call native,address,$(MEMORY))
	build/address/random_cases $(CASES)

sanitize-threads:
	$(call native,thread,-DCMAKE_CXX_COMPILER=$(CLANG) -DSANITIZE=thread)
	build/thread/random_cases $(CASES)

fuzz:
	$(call native,fuzz,$(MEMORY) -DFUZZ=ON)
	mkdir -p build/fuzz/corpus
	cd build/fuzz && ./fuzzer -max_total_time=$(SECONDS) -max_len=256 -len_control=0 -timeout=60 corpus

bench: .venv/installed
	$(BIN)/python benchmarks/operators.py --chart build/performance.png
	$(BIN)/python benchmarks/int8.py
	$(BIN)/python benchmarks/network.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/training.py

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

build/mmcv/bin/pip:
	$(CONDA_CREATE) --prefix ./build/mmcv 'mmcv=2.2.0=cpu*' mmdet=3.3.0 torchvision

build/detectron2/bin/pip:
	$(CONDA_CREATE) --prefix ./build/detectron2 'detectron2=0.6=cpu*'

build/onnxruntime-cpp:
	micromamba create --quiet --yes --channel conda-forge --prefix ./$@ 'onnxruntime-cpp=*=*cpu'

build/libraries-wheel/built: $(SOURCES) | build/mmcv/bin/pip
	build/mmcv/bin/pip wheel --quiet --no-deps --wheel-dir $(@D) . -C cmake.define.ORTDEFORM_CUDA=OFF
	touch $@

build/mmcv/installed build/detectron2/installed: build/%/installed: build/libraries-wheel/built | build/%/bin/pip
	$(@D)/bin/pip uninstall --quiet --yes ortdeform
	$(@D)/bin/pip install --quiet pytest "$$(ls $(<D)/*.whl)[cpu,torch]"
	touch $@
