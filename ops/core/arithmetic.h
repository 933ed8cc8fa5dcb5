// Small integer helpers, and the mark for code that both the host and a CUDA device run.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define ORTDEFORM_HOST_DEVICE __host__ __device__
#else
#define ORTDEFORM_HOST_DEVICE
#endif

namespace ortdeform {

ORTDEFORM_HOST_DEVICE constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

ORTDEFORM_HOST_DEVICE constexpr int64_t RoundUp(int64_t value, int64_t step) {
  return CeilDiv(value, step) * step;
}

}  // namespace ortdeform
