# Adds the CUDA kernels to ortdeform_kernels, and sets ORTDEFORM_HAS_CUDA.
set(ORTDEFORM_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for where nvcc is found")

if(ORTDEFORM_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    return()
  endif()
elseif(NOT ORTDEFORM_CUDA)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # The last also leaves PTX, which the driver compiles for newer devices.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90)
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)  # So that the library loads without a driver.
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "The CUDA kernels need nvcc 12 or later. -DORTDEFORM_CUDA=OFF builds without them.")
endif()
set(ORTDEFORM_HAS_CUDA TRUE)

add_library(ortdeform_cuda STATIC ${ORTDEFORM_CUDA_KERNEL_SOURCES} ops/cuda/context.cu)
# Coordinates must round as on the CPU, so multiply-adds are fused only where the source says so.
target_compile_options(ortdeform_cuda PRIVATE --fmad=false --threads=0 -Xptxas=--warn-on-spills)
target_link_libraries(ortdeform_cuda PRIVATE ortdeform_kernels)
target_link_libraries(ortdeform_kernels INTERFACE ortdeform_cuda)
list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
target_compile_definitions(ortdeform_kernels INTERFACE "ORTDEFORM_CUDA_ARCHITECTURES=\"${architectures}\"")
