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
include(cmake/Compilers.cmake)
include(cmake/Cuda.cmake)

add_library(ortdeform SHARED ops/ort/node.cc ops/ort/plugin.cc ops/ort/stay_loaded.cc)
target_include_directories(ortdeform SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
target_link_libraries(ortdeform PRIVATE ortdeform_kernels ${CMAKE_DL_LIBS})
if(WIN32)
  set_target_properties(ortdeform PROPERTIES PREFIX "")
elseif(LINUX)
  target_link_options(ortdeform PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/ops/ort/exports.map" LINKER:--no-undefined)
endif()

function(ortdeform_install_licenses folder)
  foreach(name IN LISTS ARGN)
    string(TOUPPER ${name} upper)
    install(FILES ${${upper}_LICENSE} DESTINATION "${folder}/${name}" OPTIONAL)
  endforeach()
endfunction()

if(SKBUILD)
  include(cmake/Python.cmake)
else()
  install(TARGETS ortdeform)
  install(FILES LICENSE DESTINATION share/licenses/ortdeform)
  ortdeform_install_licenses(share/licenses/ortdeform highway onnxruntime)
endif()
