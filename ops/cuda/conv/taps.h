// What both convolution kernels share: the order of output pixels, and where their taps sample.
#pragma once

#include "core/deform_conv.h"
#include "cuda/output.h"
#include "cuda/sampler.h"

namespace ortdeform::cuda {

struct OutputPixel {
  int64_t index;  // In its plane, or -1 past the plane's end.
  float origin_y, origin_x;
};

template <class T>
struct ConvArguments {
  ConvProblem problem;
  Segments segments;
  FramedMap framed;
  const Chunk* weights;
  const T *offset, *mask;
  Output<T> output;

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
    if (problem.mask_in_offset) scale = Sigmoid(scale);
    return Locate(
        framed.frame, pixel.origin_y + layer.y.Reach(tap / layer.x.kernel) + float(offset_y[0]),
        pixel.origin_x + layer.x.Reach(tap % layer.x.kernel) + float(offset_y[plane]), scale);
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
