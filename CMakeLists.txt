cmake_minimum_required(VERSION 3.25)
project(ortdeform LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

include(cmake/Headers.cmake)
include(cmake/Sources.cmake)
find_package(Threads REQUIRED)

add_library(ortdeform_kernels STATIC
  ${ORTDEFORM_CORE_SOURCES}
  ops/core/fused_layers.cc
  ops/cpu/context.cc
  ops/cpu/conv/broadcast.cc
  ops/cpu/conv/quantization.cc
  ops/cpu/deform_conv.cc
  ops/cpu/float16.cc
  ops/cpu/isa.cc
  ops/cpu/pooling.cc
  ops/cpu/sample_sums.cc
  ops/cpu/tiling.cc
)
target_include_directories(ortdeform_kernels PUBLIC ops)
target_include_directories(ortdeform_kernels SYSTEM PRIVATE "${HIGHWAY_INCLUDE_DIR}")
target_link_libraries(ortdeform_kernels PUBLIC Threads::Threads)
# Highway compiles the baseline, and those of these targets that are faster: see ops/cpu/isa.h.
target_compile_definitions(ortdeform_kernels PRIVATE
  HWY_HEADER_ONLY
  HWY_DISABLE_PCLMUL_AES
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3_DL|HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_SSE2|HWY_NEON_BF16|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR))"
)
if(NOT MSVC)
  # Without contraction, coordinates round as PyTorch's do, and alike on every instruction set.
  # Without traps, the compiler may vectorise the border tests, which use `&` for that.
  target_compile_options(ortdeform_kernels PUBLIC
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-trapping-math>"
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:-Wno-bitwise-instead-of-logical>")
  # With this pass, GCC keeps two copies of a microkernel's integer sums, and runs out of registers.
  set_source_files_properties(ops/cpu/deform_conv.cc PROPERTIES
    COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre>")
endif()

include(cmake/Cuda.cmake)

add_library(ortdeform SHARED ops/ort/node.cc ops/ort/plugin.cc)
target_include_directories(ortdeform SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
target_link_libraries(ortdeform PRIVATE ortdeform_kernels)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Sessions outlive the options that loaded the library, so it must stay loaded.
  target_link_options(ortdeform PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/ops/ort/exports.map"
    LINKER:--no-undefined
    LINKER:-z,nodelete
  )
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_kernels NO_EXTRAS ops/bindings/cpu.cc ops/bindings/module.cc
    $<$<BOOL:${ORTDEFORM_HAS_CUDA}>:ops/bindings/cuda.cc>)
  target_link_libraries(_kernels PRIVATE ortdeform_kernels)
  install(TARGETS ortdeform _kernels LIBRARY DESTINATION ortdeform RUNTIME DESTINATION ortdeform)
else()
  install(TARGETS ortdeform)
endif()
