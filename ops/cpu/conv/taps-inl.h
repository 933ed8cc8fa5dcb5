// Where a convolution's taps sample, for one tile of its output.
#if defined(ORTDEFORM_CPU_CONV_TAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_TAPS_INL_H
#undef ORTDEFORM_CPU_CONV_TAPS_INL_H
#else
#define ORTDEFORM_CPU_CONV_TAPS_INL_H
#endif

#include "cpu/deform_conv.h"
#include "cpu/output-inl.h"
#include "cpu/sampler/sampler-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

inline std::vector<Slab> SlabsFor(const ConvLayer& layer, int64_t run,
                                  int64_t most = kSlabChannels) {
  return CutIntoSlabs(layer.in_channels, layer.offset_group_inputs(), run, most);
}

// The convolution of the images that are framed at the moment, from which tiles count theirs.
struct ConvPass {
  const ConvProblem& problem;
  const std::vector<Slab>& slabs;
  const ConvTensors& tensors;
  const FramedMap* framed;  // Null where the input is read in place.
  int64_t first_image, images;
  Output output;

  ConvPass(const LayerProblem& layer, const std::vector<Slab>& its_slabs,
           const ConvTensors& its_tensors, const FramedMap* map, int64_t first, int64_t count)
      : problem(layer.conv),
        slabs(its_slabs),
        tensors(its_tensors),
        framed(map),
        first_image(first),
        images(count),
        output{MapsOf(tensors.output, layer.channels_last.y),
               MapsOf(tensors.residual, layer.channels_last.residual), tensors.bias,
               layer.activation} {}

 private:
  template <class T>
  Maps<T> MapsOf(T* batch, bool is_channels_last) const {
    const int64_t channels = problem.layer.out_channels, pixels = problem.out_pixels();
    return {batch ? batch + first_image * channels * pixels : nullptr, channels, pixels,
            is_channels_last};
  }
};

// Locates a tile's samples once for all the slabs of an offset group.
class TileTaps {
 public:
  TileTaps(Context& context, const ConvPass& pass)
      : pass_(pass), taps_(Allocate<Samples>(context, pass.problem.layer.taps())) {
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
  const Samples* For(const Slab& slab) {
    if (slab.offset_group != offset_group_) LocateGroup(offset_group_ = slab.offset_group);
    return taps_.get();
  }

 private:
  // The input just past the reach of most offsets. Later tiles would first touch it at random.
  UpcomingRows LeadingRow(const Slab& slab) const {
    constexpr float kRowsAhead = 5;
    const ConvLayer& layer = pass_.problem.layer;
    const Frame frame = pass_.framed->frame();
    const float row = origin_y_[0] + layer.y.Reach(layer.y.kernel - 1) + kRowsAhead;
    if (!(row >= 0 && row < frame.height)) return {};
    const auto column = static_cast<int32_t>(std::clamp<float>(origin_x_[0], 0, frame.width));
    const int64_t first = frame.Index(static_cast<int32_t>(row), column);
    const int64_t values = std::min(tile_.pixels, frame.pixels() - first) * slab.channels;
    const int64_t share = values * pass_.framed->value_bytes() / sizeof(float) / layer.taps();
    return {pass_.framed->At<float>(tile_.image, slab, first), share, layer.taps(), share};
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
      if (pass_.problem.mask_in_offset) mask = Sigmoids(mask, tile_.pixels, mask_);
      const Coordinates ys{origin_y_, layer.y.Reach(tap / layer.x.kernel), offset_y};
      const Coordinates xs{origin_x_, layer.x.Reach(tap % layer.x.kernel),
                           offset_y + pass_.problem.out_pixels()};
      LocateSamples(pass_.framed->frame(), tile_.pixels, ys, xs, mask ? mask : mask_, &taps_[tap]);
    }
  }

  const ConvPass& pass_;
  Buffer<Samples> taps_;
  Tile tile_{};
  int64_t offset_group_ = -1;
  alignas(kAlignment) float origin_y_[kTilePixels], origin_x_[kTilePixels];
  alignas(kAlignment) float mask_[kTilePixels];  // Ones, or one tap's sigmoids.
};

// The same for the matrix product, which asks for each tap of each slab in turn.
template <class Value>
class DeformedTaps {
 public:
  DeformedTaps(Context& context, const ConvPass& pass)
      : framed_(*pass.framed), taps_(context, pass) {}

  void MoveTo(const Tile& tile) { image_ = tile.image, taps_.MoveTo(tile); }

  HWY_INLINE Blends<Value> At(const Slab& slab, int32_t tap) {
    if (tap == 0) {
      plane_ = framed_.PlaneOf<Value>(image_, slab);
      samples_ = taps_.For(slab), upcoming_ = taps_.After(slab);
    }
    upcoming_.PrefetchTap();
    return {plane_, samples_[tap]};
  }

  // These taps prefetch for themselves.
  static UpcomingRows Reads(const Slab&, int32_t /*tap*/, bool /*in_next_tile*/) { return {}; }

 private:
  const FramedMap& framed_;
  TileTaps taps_;
  int64_t image_ = 0;
  SlabPlane<Value> plane_{};
  const Samples* samples_ = nullptr;
  TileTaps::Upcoming upcoming_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
