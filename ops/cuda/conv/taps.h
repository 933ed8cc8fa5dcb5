// What both convolution kernels share: the order of output pixels, and where their taps sample.
#pragma once

#include "core/deform_conv.h"
#include "cuda/output.h"
#include "cuda/sampler.h"

namespace ortdeform::cuda {

// A ragged tile repeats the batch's last pixel, so that only storing need ask whether one exists.
struct OutputPixel {
  int64_t image, index;
  float origin_y, origin_x;
  bool exists;
};

template <class T>
struct ConvArguments {
  ConvProblem problem;
  Segments segments;
  FramedMap framed;
  const Chunk* weights;
  const T *offset, *mask;
  Output<T> output;
  Divisor kernel_width;

  ORTDEFORM_HOST_DEVICE int64_t all_pixels() const { return problem.map.batch * output.pixels; }

  // Pixels are numbered through the batch in bands of rows, column by column, and a tile takes
  // kPixels of them. It is thus compact, so that its taps share lines of the L1 cache, yet no tile
  // but the last is ragged. Within the tile, neighbouring items are neighbours in a row.
  template <int kPixels>
  __device__ OutputPixel PixelOf(int64_t tile, int item) const {
    constexpr int kColumns = Min(16, kPixels / 4), kRows = kPixels / kColumns;
    const int64_t wanted = tile * kPixels + item % kColumns * kRows + item / kColumns;
    Unravel<int64_t> pixel{Min(wanted, all_pixels() - 1)};
    const int64_t number = pixel.Take(output.pixels);
    const int64_t top = number / (kRows * problem.out_width) * kRows;
    const auto rows = static_cast<uint32_t>(Min<int64_t>(kRows, problem.out_height - top));
    const auto within = static_cast<uint32_t>(number - top * problem.out_width);
    const int64_t row = top + within % rows, column = within / rows;
    return {pixel.rest, row * problem.out_width + column, problem.layer.y.Origin(row),
            problem.layer.x.Origin(column), wanted < all_pixels()};
  }
};

// Reading a tap and locating it are separate steps, so that other work can hide the wait between.
template <class T>
class PixelTaps {
 public:
  struct Inputs {
    T y, x, mask;
  };

  __device__ PixelTaps(const ConvArguments<T>& conv, const OutputPixel& pixel)
      : image_(conv.framed.Image(pixel.image)),
        first_offset_(conv.problem.OffsetPlane(pixel.image, 0) * conv.output.pixels + pixel.index),
        first_mask_(conv.problem.MaskPlane(pixel.image, 0) * conv.output.pixels + pixel.index),
        origin_y_(pixel.origin_y),
        origin_x_(pixel.origin_x) {}

  __device__ Inputs Read(const ConvArguments<T>& conv, int32_t offset_group, int32_t tap) const {
    const int64_t plane = conv.output.pixels;
    const int64_t skipped = (int64_t{offset_group} * conv.problem.layer.taps() + tap) * plane;
    const T* offset = conv.offset + first_offset_ + 2 * skipped;
    return {LoadReadOnly(offset), LoadReadOnly(offset + plane),
            conv.mask ? LoadReadOnly(conv.mask + first_mask_ + skipped) : T(1.0f)};
  }

  __device__ FramedSample Locate(const ConvArguments<T>& conv, int32_t tap,
                                 const Inputs& inputs) const {
    const ConvLayer& layer = conv.problem.layer;
    Unravel<int32_t> position{tap};
    const int32_t column = position.Take(conv.kernel_width), row = position.rest;
    const float mask = float(inputs.mask);
    return ortdeform::Locate(conv.framed.frame, origin_y_ + layer.y.Reach(row) + float(inputs.y),
                             origin_x_ + layer.x.Reach(column) + float(inputs.x),
                             conv.problem.mask_in_offset ? Sigmoid(mask) : mask);
  }

  __device__ const Chunk* image() const { return image_; }

 private:
  const Chunk* image_;
  int64_t first_offset_, first_mask_;
  float origin_y_, origin_x_;
};

template <class T>
struct PackArguments {
  ConvLayer layer;
  Segments segments;
  const T* weights;
  Chunk* packed = nullptr;
  int64_t chunks = 0;
};

// Runs `kernel` with a thread for each chunk that it is to make.
template <class Arguments>
Buffer<std::byte> PackWith(void (*kernel)(Arguments), Context& context, int64_t chunks,
                           Arguments pack) {
  Buffer<std::byte> packed = Allocate<std::byte>(context, chunks * sizeof(Chunk));
  pack.packed = reinterpret_cast<Chunk*>(packed.get());
  pack.chunks = chunks;
  Launch(kernel, context, CeilDiv(chunks, kThreads), 0, pack);
  return packed;
}

}  // namespace ortdeform::cuda
