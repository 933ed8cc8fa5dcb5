# The CUDA adapter and context.cu, over stand-ins for ONNX Runtime and for CUDA's runtime.
cmake_minimum_required(VERSION 3.25)
project(ortdeform_adapter LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

include(../../cmake/Headers.cmake)
find_package(Threads REQUIRED)
set_source_files_properties(../../ops/cuda/context.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)
add_executable(adapter main.cc ../../ops/cuda/context.cu)
# This folder comes first, so that its cuda/device.h stands in for the real one.
target_include_directories(adapter PRIVATE . ../../ops "${ONNXRUNTIME_INCLUDE_DIR}")
target_link_libraries(adapter PRIVATE Threads::Threads)
