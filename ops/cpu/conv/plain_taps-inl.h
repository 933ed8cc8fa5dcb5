// A plain convolution's taps, which fall on whole pixels and so are copied instead of blended.
#if defined(ORTDEFORM_CPU_CONV_PLAIN_TAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_PLAIN_TAPS_INL_H
#undef ORTDEFORM_CPU_CONV_PLAIN_TAPS_INL_H
#else
#define ORTDEFORM_CPU_CONV_PLAIN_TAPS_INL_H
#endif

#include "cpu/conv/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// The most channels in a slab of a plain convolution.
inline constexpr int64_t kPlainSlabChannels = 256;

// One slab's values at one tap, for each pixel of a tile, where they lie in a channels-last map.
struct Copies {
  const float* values;
  int64_t stride, channels;
  const int32_t* pixels;  // Negative in the padding, and past the tile's end.

  HWY_INLINE const float* Row(int64_t i) const {
    alignas(kAlignment) static constexpr float kZeros[kPlainSlabChannels] = {};
    return pixels[i] < 0 ? kZeros : values + pixels[i] * stride;
  }

  // A function from a channel, and ForEachVector's `load`, to that pixel's values.
  HWY_INLINE auto Reader(int64_t i) const {
    return [row = Row(i)](int64_t c, auto load) HWY_ATTR { return load(row + c); };
  }
};

// Reads a channels-last input in place, and any other from its framed copy.
class PlainTaps {
 public:
  PlainTaps(Context& context, const ConvPass& pass) : PlainTaps(context, pass, pass.problem) {}

  // With the windows of another problem on the same input.
  PlainTaps(Context& context, const ConvPass& pass, const ConvProblem& problem)
      : pass_(pass),
        problem_(problem),
        pitch_(pass.framed ? pass.framed->frame().pitch() : pass.problem.map.width),
        pixels_(Allocate<int32_t>(context, problem.layer.taps() * kTilePixels)) {}

  void MoveTo(const Tile& tile) {
    const ConvLayer& layer = problem_.layer;
    const FeatureMap map = problem_.map;
    const int64_t out_width = problem_.out_width;
    tile_ = tile;
    int32_t tops[kTilePixels], lefts[kTilePixels];
    int64_t row = tile.first_pixel / out_width, column = tile.first_pixel % out_width;
    for (int64_t i = 0; i < kTilePixels; ++i) {
      tops[i] = i < tile.pixels ? row * layer.y.stride - layer.y.pad_before : map.height;
      lefts[i] = column * layer.x.stride - layer.x.pad_before;
      if (++column == out_width) column = 0, ++row;
    }
    corner_ = int64_t{tops[0]} * pitch_ + lefts[0];
    for (int32_t tap = 0; tap < layer.taps(); ++tap) {
      const auto [down, across] = ReachOf(tap);
      int32_t* HWY_RESTRICT pixels = pixels_.get() + tap * kTilePixels;
      for (int64_t i = 0; i < kTilePixels; ++i) {
        const uint32_t y = tops[i] + down, x = lefts[i] + across;
        const bool is_inside = (y < uint32_t(map.height)) & (x < uint32_t(map.width));
        pixels[i] = is_inside ? static_cast<int32_t>(y * pitch_ + x) : -1;
      }
    }
  }

  Copies At(const Slab& slab, int32_t tap) const {
    const FeatureMap& map = problem_.map;
    const int32_t* pixels = pixels_.get() + tap * kTilePixels;
    if (const FramedMap* framed = pass_.framed) {
      const float* values = framed->At<float>(tile_.image, slab, framed->frame().Index(0, 0));
      return {values, slab.channels, slab.channels, pixels};
    }
    const int64_t image = (pass_.first_image + tile_.image) * map.height * map.width;
    const float* values = pass_.tensors.x + image * map.channels + slab.first_channel;
    return {values, map.channels, slab.channels, pixels};
  }

  // About what that tap will read, in this tile or in the next.
  UpcomingRows Reads(const Slab& slab, int32_t tap, bool in_next_tile) const {
    const Copies copies = At(slab, tap);
    const auto [down, across] = ReachOf(tap);
    const int64_t stride = problem_.layer.x.stride;
    const int64_t end = int64_t{problem_.map.height - 1} * pitch_ + problem_.map.width;
    const int64_t first = std::clamp<int64_t>(
        corner_ + int64_t{down} * pitch_ + across + in_next_tile * tile_.pixels * stride, 0,
        end - 1);
    return {copies.values + first * copies.stride, stride * copies.stride,
            std::min(tile_.pixels, (end - 1 - first) / stride), copies.channels};
  }

 private:
  std::pair<int32_t, int32_t> ReachOf(int32_t tap) const {
    const ConvLayer& layer = problem_.layer;
    return {tap / layer.x.kernel * layer.y.dilation, tap % layer.x.kernel * layer.x.dilation};
  }

  const ConvPass& pass_;
  const ConvProblem& problem_;
  int32_t pitch_;
  Buffer<int32_t> pixels_;  // [tap][pixel of the tile]
  Tile tile_{};
  int64_t corner_ = 0;  // The first pixel's first tap, even if that is in the padding.
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
