# The checks that need more than .venv. The Makefile includes this, and docs/testing.md lists them.
.PHONY: sanitize sanitize-threads fuzz test-slow environments test-libraries sweep-mmdetection
.PHONY: test-openmmlab test-other-libraries

CASES ?= 100000
FUZZ_SECONDS ?= 600
CLANG ?= clang++-19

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

build/onnxruntime-cpp:
	$(CONDA_CREATE) --prefix ./$@ 'onnxruntime-cpp=*=*cpu'

PACKAGES_mmcv := 'mmcv=2.2.0=cpu*' mmdet=3.3.0 torchvision
PACKAGES_detectron2 := 'detectron2=0.6=cpu*'
ENVIRONMENTS := $(addprefix build/,mmcv detectron2)

.PRECIOUS: build/%/bin/pip
build/%/bin/pip:
	$(CONDA_CREATE) --prefix ./build/$* python=3.12 pip $(PACKAGES_$*)

# They have one Python, so they share one wheel.
build/wheel/built: $(SOURCES) | build/mmcv/bin/pip
	build/mmcv/bin/pip wheel --quiet --no-deps --wheel-dir $(@D) . -C cmake.define.ORTDEFORM_CUDA=OFF
	touch $@

$(ENVIRONMENTS:=/installed): build/%/installed: build/wheel/built | build/%/bin/pip
	$(@D)/bin/pip uninstall --quiet --yes ortdeform
	$(@D)/bin/pip install --quiet pytest scikit-image "$$(ls $(<D)/*.whl)[cpu,torch]"
	touch $@
