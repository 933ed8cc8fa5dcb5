// What both convolution kernels share: the order of output pixels, and sampling the framed input.
#pragma once

#include "cuda/channels_last.h"

namespace ortdeform::cuda {

struct OutputPixel {
  int64_t index;  // In its plane, or -1 past the plane's end.
  float origin_y, origin_x;
};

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

template <class T>
struct ConvArguments {
  ConvProblem problem;
  Segments segments;
  const Chunk* framed;
  const Chunk* weights;
  const T *offset, *bias, *mask;
  T* output;

  __device__ Frame frame() const { return {problem.map.height, problem.map.width}; }

  // Pixels are numbered in bands of four rows, column by column, and a tile takes kPixels of them.
  // It is thus compact, so that its taps share lines of the L1 cache, yet no tile but an image's
  // last is ragged. Within the tile, neighbouring items are neighbours in a row.
  template <int kPixels>
  __device__ OutputPixel PixelOf(int64_t tile, int item) const {
    constexpr int kRows = 4, kColumns = kPixels / kRows;
    const int64_t number = tile * kPixels + item % kColumns * kRows + item / kColumns;
    if (number >= problem.out_pixels()) return {-1, 0.0f, 0.0f};
    const int64_t top = number / (kRows * problem.out_width) * kRows;
    const auto rows = static_cast<uint32_t>(Min<int64_t>(kRows, problem.out_height - top));
    const auto within = static_cast<uint32_t>(number - top * problem.out_width);
    const int64_t row = top + within % rows, column = within / rows;
    return {row * problem.out_width + column, problem.layer.y.Origin(row),
            problem.layer.x.Origin(column)};
  }

  __device__ FramedSample LocateTap(int64_t image, const OutputPixel& pixel, int32_t offset_group,
                                    int32_t tap) const {
    if (pixel.index < 0) return {};
    const ConvLayer& layer = problem.layer;
    const int64_t plane = problem.out_pixels();
    const int64_t number = int64_t{offset_group} * layer.taps() + tap;
    const T* offset_y = offset + problem.OffsetPlane(image, number) * plane + pixel.index;
    float scale = mask ? float(mask[problem.MaskPlane(image, number) * plane + pixel.index]) : 1.0f;
    if (problem.fusion.mask_in_offset) scale = __fdividef(1.0f, 1.0f + expf(-scale));
    return Locate(
        frame(), pixel.origin_y + layer.y.Reach(tap / layer.x.kernel) + float(offset_y[0]),
        pixel.origin_x + layer.x.Reach(tap % layer.x.kernel) + float(offset_y[plane]), scale);
  }

  __device__ const Chunk* FramedImage(int64_t image) const {
    return framed + image * frame().pixels() * segments.all_chunks();
  }

  // `chunk` points into the image's first pixel.
  __device__ Corners Gather(const Chunk* chunk, int32_t frame_pixel) const {
    const int32_t stride = segments.all_chunks();
    const Chunk* top = chunk + int64_t{frame_pixel} * stride;
    const Chunk* bottom = top + int64_t{frame().pitch()} * stride;
    return {LoadReadOnly(top), LoadReadOnly(top + stride), LoadReadOnly(bottom),
            LoadReadOnly(bottom + stride)};
  }

  __device__ int64_t OutputIndex(int64_t image, int64_t channel, const OutputPixel& pixel) const {
    return (image * problem.layer.out_channels + channel) * problem.out_pixels() + pixel.index;
  }

  __device__ void Store(int64_t index, int64_t channel, float sum) const {
    output[index] = T(problem.fusion.Activate(bias ? sum + float(bias[channel]) : sum));
  }
};

template <class T>
struct PackArguments {
  ConvLayer layer;
  Segments segments;
  const T* weights;
  Chunk* packed;
  int64_t chunks;
};

}  // namespace ortdeform::cuda
