// One warp's share of a stage: weights [channel][depth] times samples [pixel][depth].
//
// Counted in chunks, the tensor cores take float16 and TF32 in the same layout, so the same code
// feeds both. The exact float32 product keeps its sums in that layout too.
#pragma once

#include "cuda/block.h"

namespace ortdeform::cuda {

enum class Math { kFloat32, kTf32, kFloat16 };

inline constexpr int kFragmentChannels = 16;
inline constexpr int kFragmentPixels = 8;
inline constexpr int kPixelFragments = kWarpLanes / kFragmentPixels;

// Left to themselves the tensor cores would truncate, which biases every sum.
__device__ inline Chunk RoundToTf32(Chunk chunk) {
  ORTDEFORM_UNROLL
  for (uint32_t& word : chunk.words) word = RoundToTf32(word);
  return chunk;
}

// Rows of one line each. Swizzled, so that neither a row nor a column meets a bank twice.
template <int kRows>
struct Operand {
  Chunk chunks[kRows][kLineChunks];

  __device__ Chunk& At(int row, int column) { return chunks[row][column ^ (row % kLineChunks)]; }
};

// 32 pixels by kFragments * 16 channels.
template <Math kMath, int kFragments>
struct WarpProduct {
  // Sum s of a fragment is at channel lane / 4 + s / 2 * 8, and pixel lane % 4 * 2 + s % 2.
  float sums[kFragments][kPixelFragments][4] = {};

  static __device__ int ChannelOf(int sum) { return threadIdx.x % kWarpLanes / 4 + sum / 2 * 8; }
  static __device__ int PixelOf(int fragment, int sum) {
    return fragment * kFragmentPixels + threadIdx.x % 4 * 2 + sum % 2;
  }

  template <class Weights, class Samples>
  __device__ void Add(Weights& weights, int first_channel, Samples& samples, int first_pixel) {
    if constexpr (kMath == Math::kFloat32) {
      for (int column = 0; column < kLineChunks; ++column) {
        AddExactly(weights, first_channel, samples, first_pixel, column);
      }
    } else {
      ORTDEFORM_UNROLL
      for (int column = 0; column < kLineChunks; column += 2) {
        AddOnTensorCores(weights, first_channel, samples, first_pixel, column);
      }
    }
  }

 private:
  template <class Weights, class Samples>
  __device__ void AddOnTensorCores(Weights& weights, int first_channel, Samples& samples,
                                   int first_pixel, int column) {
    const int lane = threadIdx.x % kWarpLanes;
    Chunk pairs[kPixelFragments / 2];  // Both columns of one fragment, and then of the next.
    ORTDEFORM_UNROLL
    for (int i = 0; i < kPixelFragments / 2; ++i) {
      const int pixel = first_pixel + (2 * i + lane / 16) * kFragmentPixels + lane % 8;
      pairs[i] = LoadMatrices(&samples.At(pixel, column + lane / 8 % 2));
    }
    ORTDEFORM_UNROLL
    for (int m = 0; m < kFragments; ++m) {
      const int channel = first_channel + m * kFragmentChannels + lane % 16;
      Chunk a = LoadMatrices(&weights.At(channel, column + lane / 16));
      if constexpr (kMath == Math::kTf32) a = RoundToTf32(a);
      ORTDEFORM_UNROLL
      for (int n = 0; n < kPixelFragments; ++n) {
        const uint32_t b0 = pairs[n / 2].words[n % 2 * 2], b1 = pairs[n / 2].words[n % 2 * 2 + 1];
        if constexpr (kMath == Math::kTf32) {
          MultiplyTf32(sums[m][n], a, b0, b1);
        } else {
          MultiplyHalves(sums[m][n], a, b0, b1);
        }
      }
    }
  }

  template <class Weights, class Samples>
  __device__ void AddExactly(Weights& weights, int first_channel, Samples& samples, int first_pixel,
                             int column) {
    Chunk rows[kFragments][2];
    ORTDEFORM_UNROLL
    for (int i = 0; i < 2 * kFragments; ++i) {
      const int channel = first_channel + i / 2 * kFragmentChannels + ChannelOf(i % 2 * 2);
      rows[i / 2][i % 2] = weights.At(channel, column);
    }
    ORTDEFORM_UNROLL
    for (int j = 0; j < 2 * kPixelFragments; ++j) {
      const Chunk sample = samples.At(first_pixel + PixelOf(j / 2, j % 2), column);
      ORTDEFORM_UNROLL
      for (int i = 0; i < 2 * kFragments; ++i) {
        float& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
        ORTDEFORM_UNROLL
        for (int k = 0; k < kChunkValues<float>; ++k) {
          sum = fmaf(ValueOf<float>(rows[i / 2][i % 2], k), ValueOf<float>(sample, k), sum);
        }
      }
    }
  }
};

}  // namespace ortdeform::cuda
