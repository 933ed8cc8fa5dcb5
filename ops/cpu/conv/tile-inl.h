// A tile is a run of output pixels. This finds where its taps sample, and blends the samples.
#if defined(ORTDEFORM_CPU_CONV_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_TILE_INL_H
#undef ORTDEFORM_CPU_CONV_TILE_INL_H
#else
#define ORTDEFORM_CPU_CONV_TILE_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include "cpu/conv/framed_input-inl.h"
#include "cpu/conv/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// NaN stays NaN.
HWY_INLINE hn::Vec<Full> Sigmoid(hn::Vec<Full> logit) {
  const Full d;
  const auto one = hn::Set(d, 1.0f), limit = hn::Set(d, 80.0f);  // Exp is finite up to there.
  const auto power = hn::Exp(d, hn::Clamp(hn::Neg(logit), hn::Neg(limit), limit));
  const auto sigmoid =
      hn::IfThenZeroElse(hn::Lt(logit, hn::Neg(limit)), hn::Div(one, hn::Add(one, power)));
  return hn::IfThenElse(hn::IsNaN(logit), logit, sigmoid);
}

// The convolution of the images that are framed at the moment.
struct ConvPass {
  const ConvProblem& problem;
  const std::vector<Slab>& slabs;
  const ConvTensors& tensors;
  const FramedInput& framed;
  int64_t first_image, images;
};

// One tap's FramedSample for each pixel of a tile.
struct alignas(kAlignment) TapSamples {
  int32_t pixel[kTilePixels];
  float top_left[kTilePixels], top_right[kTilePixels];
  float bottom_left[kTilePixels], bottom_right[kTilePixels];
};

// Locates a tile's samples once for all the slabs of an offset group.
class TileSamples {
 public:
  TileSamples(Context& context, const ConvPass& pass)
      : pass_(pass), taps_(Allocate<TapSamples>(context, pass.problem.layer.taps())) {
    std::fill_n(mask_, kTilePixels, 1.0f);
  }

  void MoveTo(const Tile& tile) {
    const ConvProblem& problem = pass_.problem;
    tile_ = tile;
    offset_group_ = -1;
    int64_t row = tile.first_pixel / problem.out_width;
    int64_t column = tile.first_pixel % problem.out_width;
    for (int64_t i = 0; i < tile.pixels; ++i) {
      origin_y_[i] = problem.layer.y.Origin(row);
      origin_x_[i] = problem.layer.x.Origin(column);
      if (++column == problem.out_width) column = 0, ++row;
    }
  }

  // What to prefetch while a slab is sampled, a share for each tap.
  struct Upcoming {
    UpcomingRows input, offsets, masks;

    HWY_INLINE void PrefetchTap() { input.Prefetch(1), offsets.Prefetch(2), masks.Prefetch(1); }
  };

  Upcoming After(const Slab& slab) const {
    const ConvProblem& problem = pass_.problem;
    const int64_t plane = problem.out_pixels(), taps = problem.layer.taps();
    Upcoming upcoming{LeadingRow(slab), {}, {}};
    // The next offset group's, or else the next tile's.
    const int64_t group = (slab.offset_group + 1) % problem.layer.offset_groups;
    const int64_t pixel = tile_.first_pixel + (group == 0 ? tile_.pixels : 0);
    const int64_t end_channel = slab.first_channel + slab.channels;
    const bool ends_group = end_channel % problem.layer.offset_group_inputs() == 0;
    if (!ends_group || pixel == plane) return upcoming;
    const int64_t length = std::min(tile_.pixels, plane - pixel);
    upcoming.offsets = {OffsetsOf(group * taps, pixel), plane, 2 * taps, length};
    if (const float* masks = MasksOf(group * taps, pixel))
      upcoming.masks = {masks, plane, taps, length};
    return upcoming;
  }

  // Every tap's samples for the slab.
  const TapSamples* For(const Slab& slab) {
    if (slab.offset_group != offset_group_) LocateGroup(offset_group_ = slab.offset_group);
    return taps_.get();
  }

 private:
  // The input just past the reach of most offsets. Later tiles would first touch it at random.
  UpcomingRows LeadingRow(const Slab& slab) const {
    constexpr float kRowsAhead = 5;
    const ConvLayer& layer = pass_.problem.layer;
    const Frame frame = pass_.framed.frame();
    const float row = origin_y_[0] + layer.y.Reach(layer.y.kernel - 1) + kRowsAhead;
    if (!(row >= 0 && row < frame.height)) return {};
    const auto column = static_cast<int32_t>(std::clamp<float>(origin_x_[0], 0, frame.width));
    const int64_t first = frame.Index(static_cast<int32_t>(row), column);
    const int64_t values = std::min(tile_.pixels, frame.pixels() - first) * slab.channels;
    const int64_t share = values * pass_.framed.value_bytes() / sizeof(float) / layer.taps();
    return {pass_.framed.At<float>(tile_.image, slab, first), share, layer.taps(), share};
  }

  const float* OffsetsOf(int64_t tap, int64_t pixel) const {
    const int64_t plane = pass_.problem.OffsetPlane(pass_.first_image + tile_.image, tap);
    return pass_.tensors.offset + plane * pass_.problem.out_pixels() + pixel;
  }

  const float* MasksOf(int64_t tap, int64_t pixel) const {
    if (!pass_.tensors.mask) return nullptr;
    const int64_t plane = pass_.problem.MaskPlane(pass_.first_image + tile_.image, tap);
    return pass_.tensors.mask + plane * pass_.problem.out_pixels() + pixel;
  }

  void LocateGroup(int64_t offset_group) {
    const ConvLayer& layer = pass_.problem.layer;
    for (int32_t tap = 0; tap < layer.taps(); ++tap) {
      const int64_t number = offset_group * layer.taps() + tap;
      const float* offset_y = OffsetsOf(number, tile_.first_pixel);
      const float* mask = MasksOf(number, tile_.first_pixel);
      if (pass_.problem.fusion.mask_in_offset) mask = Sigmoids(mask);
      LocateTap(layer.y.Reach(tap / layer.x.kernel), layer.x.Reach(tap % layer.x.kernel), offset_y,
                offset_y + pass_.problem.out_pixels(), mask ? mask : mask_, &taps_[tap]);
    }
  }

  const float* Sigmoids(const float* logits) {
    const Full d;
    for (int64_t i = 0; i < tile_.pixels; i += kLanes) {
      hn::Store(Sigmoid(hn::LoadN(d, logits + i, tile_.pixels - i)), d, mask_ + i);
    }
    return mask_;
  }

  // The compiler vectorises this loop, which lets the border rule stay in `core`.
  HWY_NOINLINE void LocateTap(float reach_y, float reach_x, const float* HWY_RESTRICT offset_y,
                              const float* HWY_RESTRICT offset_x, const float* HWY_RESTRICT mask,
                              TapSamples* HWY_RESTRICT samples) const {
    const Frame frame = pass_.framed.frame();
    for (int64_t i = 0, end = tile_.pixels; i < end; ++i) {
      const FramedSample sample = Locate(frame, origin_y_[i] + reach_y + offset_y[i],
                                         origin_x_[i] + reach_x + offset_x[i], mask[i]);
      samples->pixel[i] = sample.pixel;
      samples->top_left[i] = sample.top_left;
      samples->top_right[i] = sample.top_right;
      samples->bottom_left[i] = sample.bottom_left;
      samples->bottom_right[i] = sample.bottom_right;
    }
  }

  const ConvPass& pass_;
  Buffer<TapSamples> taps_;
  Tile tile_{};
  int64_t offset_group_ = -1;
  alignas(kAlignment) float origin_y_[kTilePixels], origin_x_[kTilePixels];
  alignas(kAlignment) float mask_[kTilePixels];  // Ones, or one tap's sigmoids.
};

// One slab of one framed image.
template <class Value>
struct SlabPlane {
  const Value* values;
  int64_t channels, row_values;

  SlabPlane(const FramedInput& framed, const Tile& tile, const Slab& slab)
      : values(framed.At<Value>(tile.image, slab)),
        channels(slab.channels),
        row_values(framed.frame().pitch() * slab.channels) {}
};

// Samples the slab for pixel `i` of a tile. Lanes past the slab's channels hold junk.
template <class D, size_t kVectors>
HWY_INLINE void Blend(D d, const SlabPlane<float>& plane, const TapSamples& tap, int64_t i,
                      hn::Vec<D> (&sample)[kVectors]) {
  const float* top = plane.values + tap.pixel[i] * plane.channels;
  const float* bottom = top + plane.row_values;
  const auto top_left = hn::Set(d, tap.top_left[i]), top_right = hn::Set(d, tap.top_right[i]);
  const auto bottom_left = hn::Set(d, tap.bottom_left[i]);
  const auto bottom_right = hn::Set(d, tap.bottom_right[i]);
  HWY_UNROLL(4)
  for (size_t v = 0; v < kVectors; ++v) {
    const size_t left = v * hn::Lanes(d), right = left + plane.channels;
    auto sum = hn::Mul(top_left, hn::LoadU(d, top + left));
    sum = hn::MulAdd(top_right, hn::LoadU(d, top + right), sum);
    sum = hn::MulAdd(bottom_left, hn::LoadU(d, bottom + left), sum);
    sample[v] = hn::MulAdd(bottom_right, hn::LoadU(d, bottom + right), sum);
  }
}

// The output channels that a row of sums stands for: runs of `run` channels, `step` apart.
struct OutputChannels {
  int64_t first, count, run = 1, step = 1;

  int64_t operator[](int64_t i) const {
    return run == step ? first + i : first + i / run * step + i % run;
  }
};

// Where those sums start: their bias, padded with zeros to `padded` floats.
HWY_INLINE void LoadBias(const ConvPass& pass, const OutputChannels& channels, int64_t padded,
                         float* row) {
  std::fill_n(row, padded, 0.0f);
  if (!pass.tensors.bias) return;
  for (int64_t i = 0; i < channels.count; ++i) row[i] = pass.tensors.bias[channels[i]];
}

HWY_INLINE float* OutputOf(const ConvPass& pass, const Tile& tile, int64_t channel) {
  const int64_t plane = (pass.first_image + tile.image) * pass.problem.layer.out_channels + channel;
  return pass.tensors.output + plane * pass.problem.out_pixels() + tile.first_pixel;
}

// Writes a tile's sums[pixel][channel] to the NCHW output.
HWY_NOINLINE void StoreTile(const ConvPass& pass, const Tile& tile, const float* sums,
                            int64_t stride, const OutputChannels& channels) {
  const ConvFusion fusion = pass.problem.fusion;
  // Whole rows go out one by one. A plane's size is often a power of two, and then rows that are
  // written in turns evict one another from the cache.
  alignas(kAlignment) float rows[kLanes][kTilePixels];
  for (int64_t first = 0; first < channels.count; first += kLanes) {
    const int64_t count = std::min(kLanes, channels.count - first);
    Transpose(sums + first, stride, tile.pixels, count, rows[0], kTilePixels);
    for (int64_t i = 0; i < count; ++i) {
      if (fusion.relu) {
        for (int64_t j = 0, end = tile.pixels; j < end; ++j)
          rows[i][j] = fusion.Activate(rows[i][j]);
      }
      std::copy_n(rows[i], tile.pixels, OutputOf(pass, tile, channels[first + i]));
    }
  }
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
