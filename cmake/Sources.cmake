# Shared with the tests' CUDA emulator.
set(ORTDEFORM_CORE_SOURCES
  ops/core/attributes.cc
  ops/core/check.cc
  ops/core/deform_attention.cc
  ops/core/deform_conv.cc
  ops/core/deform_conv_v3.cc
  ops/core/deform_psroi_pool.cc
  ops/core/deform_roi_pool.cc
)
set(ORTDEFORM_CUDA_KERNEL_SOURCES
  ops/cuda/deform_conv.cu
  ops/cuda/pooling.cu
  ops/cuda/sample_sums.cu
)
