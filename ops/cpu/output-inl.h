// Storing a tile's sums, with the steps that are fused into that: a scale, the bias, a residual and
// the activation.
#if defined(ORTDEFORM_CPU_OUTPUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_OUTPUT_INL_H
#undef ORTDEFORM_CPU_OUTPUT_INL_H
#else
#define ORTDEFORM_CPU_OUTPUT_INL_H
#endif

#include "cpu/activation-inl.h"
#include "cpu/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// The output channels that a row of sums stands for: runs of `run` channels, `step` apart.
struct OutputChannels {
  int64_t first, count, run = 1, step = 1;

  int64_t operator[](int64_t i) const {
    return run == step ? first + i : first + i / run * step + i % run;
  }
};

// [image][channel][pixel], or [image][pixel][channel].
template <class T>
struct Maps {
  T* values;
  int64_t channels, pixels;
  bool is_channels_last;

  HWY_INLINE T* At(const Tile& tile, int64_t channel) const {
    T* const image = values + tile.image * channels * pixels;
    return is_channels_last ? image + tile.first_pixel * channels + channel
                            : image + channel * pixels + tile.first_pixel;
  }

  UpcomingRows RowsOf(const Tile& tile, const OutputChannels& part) const {
    if (!values) return {};
    return is_channels_last ? UpcomingRows{At(tile, part.first), channels, tile.pixels, part.count}
                            : UpcomingRows{At(tile, part.first), pixels, part.count, tile.pixels};
  }
};

struct Output {
  Maps<float> result;
  Maps<const float> residual;
  const float* bias;
  FusedActivation activation;
};

// Padded with zeros to `padded` floats.
HWY_INLINE void LoadBias(const Output& output, const OutputChannels& channels, int64_t padded,
                         float* row) {
  std::fill_n(row, padded, 0.0f);
  for (int64_t i = 0; output.bias && i < channels.count; ++i) row[i] = output.bias[channels[i]];
}

template <class T>
struct PixelRows {
  T* values;
  int64_t stride;
};

// For each of a tile's channels, which are at most kSlabChannels: value = sum * step + bias.
struct alignas(kAlignment) Scaling {
  float steps[kSlabChannels], bias[kSlabChannels];
};

// For integer sums. `steps` has one for each of the layer's channels.
HWY_INLINE Scaling ScalingOf(const Output& output, const OutputChannels& channels,
                             const float* steps, float factor) {
  Scaling scaling{};
  for (int64_t i = 0; i < channels.count; ++i)
    scaling.steps[i] = steps[channels.first + i] * factor;
  if (output.bias) std::copy_n(output.bias + channels.first, channels.count, scaling.bias);
  return scaling;
}

inline HWY_NOINLINE void Finish(const FusedActivation& activation, const Scaling* scaling,
                                PixelRows<float> sums, PixelRows<const float> residual,
                                PixelRows<float> result, int64_t pixels, int64_t channels) {
  WithActivation(activation, [=](auto activate) HWY_ATTR {
    const Full d;
    for (int64_t i = 0; i < pixels; ++i) {
      ForEachVector(channels, [&](int64_t c, auto load, auto store) HWY_ATTR {
        Floats value = load(sums.values + i * sums.stride + c);
        if (scaling) {
          value =
              hn::MulAdd(value, hn::Load(d, scaling->steps + c), hn::Load(d, scaling->bias + c));
        }
        if (residual.values)
          value = hn::Add(value, load(residual.values + i * residual.stride + c));
        store(activate(value), result.values + i * result.stride + c);
      });
    }
  });
}

// Whole rows go out one by one. A plane's size is often a power of two, and then rows that are
// written in turns evict one another from the cache.
inline HWY_NOINLINE void StorePlanes(const Maps<float>& result, const Tile& tile,
                                     PixelRows<float> values, const OutputChannels& channels) {
  alignas(kAlignment) float rows[kLanes][kTilePixels];
  for (int64_t first = 0; first < channels.count; first += kLanes) {
    const int64_t count = std::min(kLanes, channels.count - first);
    Transpose(values.values + first, values.stride, tile.pixels, count, rows[0], kTilePixels);
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(rows[i], tile.pixels, result.At(tile, channels[first + i]));
    }
  }
}

// The sums are overwritten. Without a `scaling`, they hold the bias already.
inline HWY_NOINLINE void StoreTile(const Output& output, const Tile& tile, PixelRows<float> sums,
                                   const OutputChannels& channels,
                                   const Scaling* scaling = nullptr) {
  const auto& [result, residual, bias, activation] = output;
  if (channels.run != channels.step && (result.is_channels_last || residual.values)) {
    for (int64_t i = 0; i < channels.count; i += channels.run) {
      StoreTile(output, tile, {sums.values + i, sums.stride}, {channels[i], channels.run});
    }
    return;
  }
  alignas(kAlignment) float turned[kTilePixels * kSlabChannels];
  PixelRows<const float> added{};
  if (residual.values) {
    added = {residual.At(tile, channels.first), residual.channels};
    if (!residual.is_channels_last) {
      Transpose(added.values, residual.pixels, channels.count, tile.pixels, turned, kSlabChannels);
      added = {turned, kSlabChannels};
    }
  }
  if (result.is_channels_last) {
    const PixelRows<float> target{result.At(tile, channels.first), result.channels};
    return Finish(activation, scaling, sums, added, target, tile.pixels, channels.count);
  }
  if (scaling || added.values || activation.kind != FusedActivation::kNone) {
    Finish(activation, scaling, sums, added, sums, tile.pixels, channels.count);
  }
  StorePlanes(result, tile, sums, channels);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
