// Storing sums, with the steps that are fused into that: the bias and the activation.
#pragma once

#include "core/activation.h"
#include "cuda/block.h"

namespace ortdeform::cuda {

// Turns a block's results from channels-last, as they are computed, to NCHW, as they are stored.
template <class T>
struct ResultExchange {
  // The padding spreads a warp's writes over the banks.
  float values[kChunkValues<T>][kLineChunks][kBlockItems + 4];

  // Each thread gives chunk threadIdx % 8 of item threadIdx / 8, and gets chunk threadIdx / 32 of
  // item threadIdx % 32. All threads call this.
  __device__ void Swap(float (&results)[kChunkValues<T>]) {
    ORTDEFORM_UNROLL
    for (int i = 0; i < kChunkValues<T>; ++i) {
      values[i][threadIdx.x % kLineChunks][threadIdx.x / kLineChunks] = results[i];
    }
    __syncthreads();
    ORTDEFORM_UNROLL
    for (int i = 0; i < kChunkValues<T>; ++i) {
      results[i] = values[i][threadIdx.x / kBlockItems][threadIdx.x % kBlockItems];
    }
  }
};

template <class T>
struct Output {
  T* values;  // [image][channel][pixel]
  int64_t channels, pixels;
  const T* bias;
  Activation activation;

  __device__ int64_t Index(int64_t image, int64_t channel, int64_t pixel) const {
    return (image * channels + channel) * pixels + pixel;
  }
  __device__ float BiasOf(int64_t channel) const { return bias ? float(bias[channel]) : 0.0f; }
  __device__ T Finish(float sum, float its_bias) const { return T(activation(sum + its_bias)); }
  __device__ void Store(int64_t index, int64_t channel, float sum) const {
    values[index] = Finish(sum, BiasOf(channel));
  }
};

}  // namespace ortdeform::cuda
