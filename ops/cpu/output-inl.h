// Storing a tile's sums, with the steps that are fused into that: the bias and the activation.
#if defined(ORTDEFORM_CPU_OUTPUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_OUTPUT_INL_H
#undef ORTDEFORM_CPU_OUTPUT_INL_H
#else
#define ORTDEFORM_CPU_OUTPUT_INL_H
#endif

#include "cpu/tiling.h"
#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// The output channels that a row of sums stands for: runs of `run` channels, `step` apart.
struct OutputChannels {
  int64_t first, count, run = 1, step = 1;

  int64_t operator[](int64_t i) const {
    return run == step ? first + i : first + i / run * step + i % run;
  }
};

struct Output {
  float* values;  // [image][channel][pixel]
  int64_t all_channels, pixels;
  const float* bias;
  Activation activation;

  HWY_INLINE float* At(const Tile& tile, int64_t channel) const {
    return values + (tile.image * all_channels + channel) * pixels + tile.first_pixel;
  }
};

// Where the channels' sums start, padded with zeros to `padded` floats.
HWY_INLINE void LoadBias(const Output& output, const OutputChannels& channels, int64_t padded,
                         float* row) {
  std::fill_n(row, padded, 0.0f);
  for (int64_t i = 0; output.bias && i < channels.count; ++i) row[i] = output.bias[channels[i]];
}

// `sums` is [pixel][stride].
inline HWY_NOINLINE void StoreTile(const Output& output, const Tile& tile, const float* sums,
                                   int64_t stride, const OutputChannels& channels) {
  const Activation activate = output.activation;
  // Whole rows go out one by one. A plane's size is often a power of two, and then rows that are
  // written in turns evict one another from the cache.
  alignas(kAlignment) float rows[kLanes][kTilePixels];
  for (int64_t first = 0; first < channels.count; first += kLanes) {
    const int64_t count = std::min(kLanes, channels.count - first);
    Transpose(sums + first, stride, tile.pixels, count, rows[0], kTilePixels);
    for (int64_t i = 0; i < count; ++i) {
      if (activate.is_relu) {
        for (int64_t j = 0, end = tile.pixels; j < end; ++j) rows[i][j] = activate(rows[i][j]);
      }
      std::copy_n(rows[i], tile.pixels, output.At(tile, channels[first + i]));
    }
  }
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
