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
  int32_t slab_chunks;
  int64_t row_chunks, slab_stride, image_stride;

  FramedMap(const Chunk* copy, Frame of, const Segments& segments)
      : values(copy),
        frame(of),
        slab_chunks(segments.slab_chunks),
        row_chunks(int64_t{frame.pitch()} * slab_chunks),
        slab_stride(int64_t{frame.pixels()} * slab_chunks),
        image_stride(slab_stride * segments.slabs()) {}

  __device__ const Chunk* Image(int64_t image) const { return values + image * image_stride; }

  __device__ const Chunk* At(const Chunk* image, int32_t slab, int32_t frame_pixel) const {
    return image + slab * slab_stride + int64_t{frame_pixel} * slab_chunks;
  }

  __device__ Corners Gather(const Chunk* top_left) const {
    const Chunk* bottom_left = top_left + row_chunks;
    return {LoadReadOnly(top_left), LoadReadOnly(top_left + slab_chunks), LoadReadOnly(bottom_left),
            LoadReadOnly(bottom_left + slab_chunks)};
  }
};

}  // namespace ortdeform::cuda
