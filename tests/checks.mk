# The checks that need more than .venv. The Makefile includes this, and docs/testing.md lists them.
.PHONY: sanitize sanitize-threads fuzz test-slow environments test-libraries sweep-mmdetection test-packages
.PHONY: test-openmmlab test-other-libraries test-platforms test-runtimes test-oldest test-arm

CASES ?= 100000
FUZZ_SECONDS ?= 600
CLANG ?= clang++-19
CONDA_CREATE := micromamba create --quiet --yes --channel conda-forge

# $(call native,FOLDER,OPTIONS) builds tests/native.
native = cmake -S tests/native -B build/$(1) --log-level=WARNING $(2) && \
	cmake --build build/$(1) -j $(shell nproc)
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
	cd build/fuzz && ./fuzzer -max_total_time=$(FUZZ_SECONDS) -max_len=256 -len_control=0 -timeout=60 corpus

test-slow: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

# In one environment, mmcv and detectron2 would get an old PyTorch. DETR's weights are downloaded.
environments: .venv/installed build/mmcv/installed build/detectron2/installed build/onnxruntime-cpp

test-libraries: environments
	OMP_NUM_THREADS=1 $(MAKE) --jobs 2 --output-sync test-openmmlab test-other-libraries

test-openmmlab:
	build/mmcv/bin/python -m pytest tests/libraries/test_mm*.py

test-other-libraries:
	build/detectron2/bin/python -m pytest tests/libraries/test_detectron2*.py
	$(BIN)/pytest $(addprefix tests/libraries/test_,transformers.py transformers_graphs.py detr.py cpp_example.py)

# Every config of mmdetection that has a deformable layer, or those that match ONLY.
sweep-mmdetection: build/mmcv/installed
	OMP_NUM_THREADS=1 PYTHONPATH=tests/helpers build/mmcv/bin/python tests/libraries/sweep_mmdetection.py '$(ONLY)'

test-packages: dist
	$(BIN)/pytest tests/platforms/test_packages.py

test-platforms: test-runtimes test-oldest test-arm
	$(BIN)/pytest tests/platforms/test_processors.py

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

build/onnxruntime-cpp:
	$(CONDA_CREATE) --prefix ./$@ 'onnxruntime-cpp=*=*cpu'

PACKAGES_mmcv := 'mmcv=2.2.0=cpu*' mmdet=3.3.0 torchvision
PACKAGES_detectron2 := 'detectron2=0.6=cpu*'
PACKAGES_oldest := 'pytorch=2.9.1=cpu*' 'torchvision=0.24.1=cpu*'
ENVIRONMENTS := $(addprefix build/,mmcv detectron2)

$(ENVIRONMENTS:=/bin/pip) build/oldest/bin/pip: build/%/bin/pip:
	$(CONDA_CREATE) --prefix ./build/$* python=3.12 pip $(PACKAGES_$*)

# They have one Python, so they share one wheel.
build/wheel/built: $(SOURCES) | build/mmcv/bin/pip
	build/mmcv/bin/pip wheel --quiet --no-deps --wheel-dir $(@D) . -C cmake.define.ORTDEFORM_CUDA=OFF
	touch $@

$(ENVIRONMENTS:=/installed): build/%/installed: build/wheel/built | build/%/bin/pip
	$(@D)/bin/pip uninstall --quiet --yes ortdeform
	$(@D)/bin/pip install --quiet pytest scikit-image "$$(ls $(<D)/*.whl)[cpu,torch]"
	touch $@

# Each floor in pyproject.toml, but for ONNX Runtime's, which test-runtimes has.
build/oldest/installed: $(SOURCES) | build/oldest/bin/pip
	grep -oE '"[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+"' pyproject.toml | grep -v onnxruntime | \
	  sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/floors.txt
	$(@D)/bin/pip install --quiet --constraint $(@D)/floors.txt scikit-build-core pybind11
	$(@D)/bin/pip install --quiet --constraint $(@D)/floors.txt --no-build-isolation \
	  '.[cpu,opencv,plot,ray,train]' -C cmake.define.ORTDEFORM_CUDA=OFF -C build-dir=$(@D)/build \
	  deform-conv2d-onnx-exporter httpx onnxruntime-extensions openvino playwright pytest pytest-xdist safetensors tifffile
	touch $@
