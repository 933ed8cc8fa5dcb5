# Builds the CUDA kernels' own source for the host, under the sanitizers, as a Python module.
cmake_minimum_required(VERSION 3.25)
project(ortdeform_emulator LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

set(ORTDEFORM_ROOT "${PROJECT_SOURCE_DIR}/../.." CACHE PATH "The tree whose kernels to emulate")
include("${ORTDEFORM_ROOT}/cmake/Sources.cmake")
set(sources ${ORTDEFORM_CORE_SOURCES} ${ORTDEFORM_CUDA_KERNEL_SOURCES} ops/bindings/cuda.cc)
list(TRANSFORM sources PREPEND "${ORTDEFORM_ROOT}/")
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-xc++;-fsanitize=address,alignment,bounds,signed-integer-overflow,shift,float-cast-overflow,integer-divide-by-zero;-fno-sanitize-recover=all")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(emulated_kernels NO_EXTRAS ${sources} module.cc scheduler.cc warp.cc)
# This folder comes first, so that the headers in its cuda/ stand in for the real ones.
target_include_directories(emulated_kernels PRIVATE . "${ORTDEFORM_ROOT}/ops")
target_compile_options(emulated_kernels PRIVATE -O1 -g1 -ffp-contract=off -fno-strict-aliasing)
set_source_files_properties(warp.cc PROPERTIES COMPILE_OPTIONS "-O3;-march=native")
target_link_options(emulated_kernels PRIVATE -fsanitize=address,undefined)
