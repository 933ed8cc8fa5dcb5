// A block's product of one stage: samples [pixel][depth] times weights [channel][depth].
//
// There are two, with one interface. After Add, a thread has Sum(p, c) for the tile's pixel
// PixelOf(p) and channel ChannelOf(c).
#pragma once

#include "cuda/block.h"
#include "cuda/tensor_cores.h"

namespace ortdeform::cuda {

enum class Math { kFloat32, kTf32, kFloat16 };

// Left to themselves the tensor cores would truncate, which biases every sum.
__device__ inline Chunk RoundToTf32(Chunk chunk) {
  ORTDEFORM_UNROLL
  for (uint32_t& word : chunk.words) word = RoundToTf32(word);
  return chunk;
}

// Where a row keeps a column, so that neither a row nor a column meets a bank twice.
__device__ inline int Swizzled(int row, int column) { return column ^ (row & (kLineChunks - 1)); }

__device__ inline int PlaceOf(int row, int column) {
  return row * kLineChunks + Swizzled(row, column);
}

// Rows of one line each. Counted in chunks, float16 and TF32 have the same layout.
template <int kRows>
struct Operand {
  Chunk chunks[kRows * kLineChunks];

  __device__ Chunk& At(int row, int column) { return chunks[PlaceOf(row, column)]; }
  // An even number of columns on from a place in the first two.
  __device__ const Chunk* Beside(int place, int columns) const {
    const uint32_t bytes = place * sizeof(Chunk) ^ columns * sizeof(Chunk);
    return reinterpret_cast<const Chunk*>(reinterpret_cast<const char*>(chunks) + bytes);
  }
};

// The columns that a warp multiplies. In a bundle, those of the group whose outputs it has.
struct Columns {
  int first = 0, count = kLineChunks;
};

// Warps that take the same pixels.
inline constexpr int kChannelWarps = 4;

// On the tensor cores, whose sums are fragments of 16 pixels by 8 channels.
template <class T, int kPixels, int kChannels>
struct WarpProduct {
  static constexpr int kPixelFragments = kPixels / 32, kChannelFragments = kChannels / 32;
  static constexpr int kThreadPixels = 2 * kPixelFragments, kThreadChannels = 2 * kChannelFragments;

  const int first_pixel = Warp() / kChannelWarps * 16 * kPixelFragments;
  const int first_channel = Warp() % kChannelWarps * 8 * kChannelFragments;
  // What this lane names in the first column. Every eighth row is swizzled alike.
  const int own_sample = PlaceOf(first_pixel + Lane() % 16, Lane() / 16);
  const int own_weight =
      PlaceOf(first_channel + Lane() / 16 % kChannelFragments * 8 + Lane() % 8, Lane() / 8 % 2);
  float sums[kPixelFragments][kChannelFragments][4] = {};

  __device__ int PixelOf(int p) const { return first_pixel + 8 * p + Lane() / 4; }
  __device__ int ChannelOf(int c) const {
    return first_channel + c / 2 * 8 + Lane() % 4 * 2 + c % 2;
  }
  __device__ float Sum(int p, int c) const { return sums[p / 2][c / 2][p % 2 * 2 + c % 2]; }

  __device__ void Add(Operand<kPixels>& samples, Operand<kChannels>& weights, Columns columns) {
    for (int i = 0; i < columns.count; i += 2) AddColumn(samples, weights, columns.first + i);
  }

 private:
  __device__ void AddColumn(Operand<kPixels>& samples, Operand<kChannels>& weights, int column) {
    Chunk a[kPixelFragments], b;  // `b` has both columns of one fragment, and then of the next.
    const Chunk *pixel = samples.Beside(own_sample, column),
                *channel = weights.Beside(own_weight, column);
    ORTDEFORM_UNROLL
    for (int m = 0; m < kPixelFragments; ++m) a[m] = LoadMatrices(pixel + 16 * m * kLineChunks);
    ORTDEFORM_UNROLL
    for (int n = 0; n < kChannelFragments; ++n) {
      if (n % 2 == 0) b = LoadMatrices(channel + 8 * n * kLineChunks);
      const uint32_t b0 = b.words[n % 2 * 2], b1 = b.words[n % 2 * 2 + 1];
      ORTDEFORM_UNROLL
      for (int m = 0; m < kPixelFragments; ++m) {
        if constexpr (sizeof(T) == sizeof(float)) {
          MultiplyTf32(sums[m][n], a[m], b0, b1);
        } else {
          MultiplyHalves(sums[m][n], a[m], b0, b1);
        }
      }
    }
  }
};

// In float32. Within each four lanes, two share a pixel and two a channel, which halves the cost of
// their loads from shared memory.
template <int kPixels, int kChannels>
struct ExactProduct {
  static constexpr int kWarpsAcross = kChannels > 2 * kPixels ? kWarps : kChannelWarps;
  static constexpr int kThreadPixels = kPixels / (kWarps / kWarpsAcross) / 8;
  static constexpr int kThreadChannels = kChannels / kWarpsAcross / 4;

  float sums[kThreadPixels][kThreadChannels] = {};

  __device__ int PixelOf(int p) const {
    return (Warp() / kWarpsAcross * kThreadPixels + p) * 8 + Lane() % 16 / 4 * 2 + Lane() % 2;
  }
  __device__ int ChannelOf(int c) const {
    return (Warp() % kWarpsAcross * kThreadChannels + c) * 4 + Lane() / 16 * 2 + Lane() / 2 % 2;
  }
  __device__ float Sum(int p, int c) const { return sums[p][c]; }

  __device__ void Add(Operand<kPixels>& samples, Operand<kChannels>& weights, Columns columns) {
    for (int i = 0; i < columns.count; ++i) AddColumn(samples, weights, columns.first + i);
  }

 private:
  __device__ void AddColumn(Operand<kPixels>& samples, Operand<kChannels>& weights, int column) {
    Chunk rows[kThreadPixels];
    ORTDEFORM_UNROLL
    for (int p = 0; p < kThreadPixels; ++p) rows[p] = samples.At(PixelOf(p), column);
    ORTDEFORM_UNROLL
    for (int c = 0; c < kThreadChannels; ++c) {
      const Chunk filter = weights.At(ChannelOf(c), column);
      ORTDEFORM_UNROLL
      for (int k = 0; k < kChunkValues<float>; ++k) {
        ORTDEFORM_UNROLL
        for (int p = 0; p < kThreadPixels; ++p) {
          sums[p][c] = fmaf(ValueOf<float>(filter, k), ValueOf<float>(rows[p], k), sums[p][c]);
        }
      }
    }
  }
};

}  // namespace ortdeform::cuda
