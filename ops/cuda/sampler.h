// Bilinear samples of a framed map: gathering their corners, and blending those.
#pragma once

#include "cuda/channels_last.h"

namespace ortdeform::cuda {

// One bilinear sample of one chunk of channels, as it comes from memory.
struct Corners {
  Chunk top_left, top_right, bottom_left, bottom_right;
};

struct alignas(16) CornerWeights {
  float top_left, top_right, bottom_left, bottom_right;
};

ORTDEFORM_HOST_DEVICE inline CornerWeights WeightsOf(const FramedSample& sample) {
  return {sample.top_left, sample.top_right, sample.bottom_left, sample.bottom_right};
}

template <class T>
__device__ void Blend(const Corners& corners, const CornerWeights& weights,
                      float (&sample)[kChunkValues<T>]) {
  ORTDEFORM_UNROLL
  for (int i = 0; i < kChunkValues<T>; ++i) {
    sample[i] = weights.top_left * ValueOf<T>(corners.top_left, i);
  }
  AddScaled<T>(sample, weights.top_right, corners.top_right);
  AddScaled<T>(sample, weights.bottom_left, corners.bottom_left);
  AddScaled<T>(sample, weights.bottom_right, corners.bottom_right);
}

struct FramedMap {
  const Chunk* values;
  Frame frame;
  int32_t pixel_chunks;

  __device__ const Chunk* Image(int64_t image) const {
    return values + image * frame.pixels() * pixel_chunks;
  }

  // `chunk` points into an image's first pixel.
  __device__ Corners Gather(const Chunk* chunk, int32_t frame_pixel) const {
    const Chunk* top = chunk + int64_t{frame_pixel} * pixel_chunks;
    const Chunk* bottom = top + int64_t{frame.pitch()} * pixel_chunks;
    return {LoadReadOnly(top), LoadReadOnly(top + pixel_chunks), LoadReadOnly(bottom),
            LoadReadOnly(bottom + pixel_chunks)};
  }
};

}  // namespace ortdeform::cuda
