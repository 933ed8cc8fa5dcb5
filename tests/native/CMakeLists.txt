# Programs around the CPU kernels, with no ONNX Runtime and no Python: for sanitizers and for Arm.
cmake_minimum_required(VERSION 3.25)
project(ortdeform_native LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

set(SANITIZE "" CACHE STRING "For -fsanitize=, such as address,undefined")
option(FUZZ "Build the fuzzer, which needs Clang")
if(SANITIZE)
  add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${SANITIZE})
  set(CMAKE_CXX_FLAGS_RELEASE -O1)
endif()
if(FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth)
endif()

set(ORTDEFORM_CUDA OFF CACHE BOOL "")
add_subdirectory(../.. ortdeform EXCLUDE_FROM_ALL)

add_library(harness STATIC nodes.cc properties.cc)
target_link_libraries(harness PUBLIC ortdeform_kernels)
link_libraries(harness)

add_executable(random_cases random_cases.cc)
add_executable(run_nodes run_nodes.cc)
if(FUZZ)
  add_executable(fuzzer fuzzer.cc)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
