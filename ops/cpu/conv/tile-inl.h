// A tile is a run of output pixels. This finds where its taps sample, and blends the samples.
#if defined(ORTDEFORM_CPU_CONV_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_TILE_INL_H
#undef ORTDEFORM_CPU_CONV_TILE_INL_H
#else
#define ORTDEFORM_CPU_CONV_TILE_INL_H
#endif

#include "cpu/conv/framed_input-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

inline constexpr int64_t kTilePixels = 96;

// The convolution of the images that are framed at the moment.
struct ConvPass {
  const ConvProblem& problem;
  const PackedWeights& weights;
  const ConvTensors& tensors;
  const FramedInput& framed;
  int64_t first_image, images;
};

struct Tile {
  int64_t image;  // Counted within the pass.
  int64_t first_pixel, pixels;
};

// Splits a pass into tasks: tiles, and where those cannot occupy the threads, parts of the
// channels.
class Tiling {
 public:
  // Tiles are whole multiples of `step` pixels, and the channels allow up to `max_parts` parts.
  Tiling(const ConvPass& pass, int64_t threads, int64_t step, int64_t max_parts)
      : pixels_(pass.problem.out_pixels()), step_(step), steps_(CeilDiv(pixels_, step)) {
    tiles_per_image_ = CeilDiv(steps_, kTilePixels / step);
    // Slightly smaller tiles, so that the last round leaves no thread idle.
    const int64_t even = CeilDiv(RoundUp(pass.images * tiles_per_image_, threads), pass.images);
    if (even <= std::min(steps_, pixels_ / (kTilePixels / 2))) tiles_per_image_ = even;
    tiles_ = pass.images * tiles_per_image_;
    parts_ = std::min(CeilDiv(threads, tiles_), max_parts);
  }

  int64_t tasks() const { return tiles_ * parts_; }

  Tile TileOf(int64_t task) const {
    const int64_t tile = task / parts_, index = tile % tiles_per_image_;
    const int64_t first = steps_ * index / tiles_per_image_ * step_;
    const int64_t end = std::min(steps_ * (index + 1) / tiles_per_image_ * step_, pixels_);
    return {tile / tiles_per_image_, first, end - first};
  }

  // The task's share of `count` pieces of the channels, as [first, end).
  std::pair<int64_t, int64_t> PartOf(int64_t task, int64_t count) const {
    const int64_t part = task % parts_;
    return {count * part / parts_, count * (part + 1) / parts_};
  }

 private:
  int64_t pixels_, step_, steps_, tiles_per_image_, tiles_, parts_;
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
    std::fill_n(ones_, kTilePixels, 1.0f);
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

  // The offsets, or the masks, that will be located next: the next group's, or the next tile's.
  UpcomingRows Upcoming(bool masks) const {
    const ConvProblem& problem = pass_.problem;
    const float* tensor = masks ? pass_.tensors.mask : pass_.tensors.offset;
    const int64_t groups = problem.layer.offset_groups, group = (offset_group_ + 1) % groups;
    const int64_t pixel = tile_.first_pixel + (group == 0 ? tile_.pixels : 0);
    const int64_t plane = problem.out_pixels(), rows = (masks ? 1 : 2) * problem.layer.taps();
    if (!tensor || pixel == plane) return {};
    const int64_t channel = ((pass_.first_image + tile_.image) * groups + group) * rows;
    return {tensor + channel * plane + pixel, plane, rows, std::min(tile_.pixels, plane - pixel)};
  }

  // Every tap's samples for the slab.
  const TapSamples* For(const Slab& slab) {
    if (slab.offset_group != offset_group_) LocateGroup(offset_group_ = slab.offset_group);
    return taps_.get();
  }

 private:
  void LocateGroup(int64_t offset_group) {
    const ConvLayer& layer = pass_.problem.layer;
    const ConvTensors& tensors = pass_.tensors;
    const int64_t plane = pass_.problem.out_pixels(), image = pass_.first_image + tile_.image;
    for (int32_t tap = 0; tap < layer.taps(); ++tap) {
      const int64_t channel = (image * layer.offset_groups + offset_group) * layer.taps() + tap;
      const float* offset_y = tensors.offset + 2 * channel * plane + tile_.first_pixel;
      const float* mask = tensors.mask ? tensors.mask + channel * plane + tile_.first_pixel : ones_;
      LocateTap(layer.y.Reach(tap / layer.x.kernel), layer.x.Reach(tap % layer.x.kernel), offset_y,
                offset_y + plane, mask, &taps_[tap]);
    }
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
  alignas(kAlignment) float origin_y_[kTilePixels], origin_x_[kTilePixels], ones_[kTilePixels];
};

// One slab of one framed image.
struct SlabPlane {
  const float* values;
  int64_t channels, row_floats;

  SlabPlane(const FramedInput& framed, const Tile& tile, const Slab& slab)
      : values(framed.Plane(tile.image, slab)),
        channels(slab.channels),
        row_floats(framed.frame().pitch() * slab.channels) {}
};

// Samples the slab for pixel `i` of a tile. Lanes past the slab's channels hold junk.
template <class D, size_t kVectors>
HWY_INLINE void Blend(D d, const SlabPlane& plane, const TapSamples& tap, int64_t i,
                      hn::Vec<D> (&sample)[kVectors]) {
  const float* top = plane.values + tap.pixel[i] * plane.channels;
  const float* bottom = top + plane.row_floats;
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

// Where the sums of some output channels start: their bias, padded with zeros to `padded` floats.
HWY_INLINE void LoadBias(const ConvPass& pass, int64_t first_channel, int64_t channels,
                         int64_t padded, float* row) {
  std::fill_n(row, padded, 0.0f);
  if (pass.tensors.bias) std::copy_n(pass.tensors.bias + first_channel, channels, row);
}

HWY_INLINE float* OutputOf(const ConvPass& pass, const Tile& tile, int64_t channel) {
  const int64_t plane = (pass.first_image + tile.image) * pass.problem.layer.out_channels + channel;
  return pass.tensors.output + plane * pass.problem.out_pixels() + tile.first_pixel;
}

// Writes a tile's sums[pixel][channel] to the NCHW output.
HWY_INLINE void StoreTile(const ConvPass& pass, const Tile& tile, const float* sums, int64_t stride,
                          int64_t first_channel, int64_t channels) {
  const int64_t plane = pass.problem.out_pixels();
  float* output = OutputOf(pass, tile, first_channel);
  // Whole rows go out one by one. A plane's size is often a power of two, and then rows that are
  // written in turns evict one another from the cache.
  alignas(kAlignment) float rows[kLanes][kTilePixels];
  for (int64_t first = 0; first < channels; first += kLanes) {
    const int64_t count = std::min(kLanes, channels - first);
    Transpose(sums + first, stride, tile.pixels, count, rows[0], kTilePixels);
    for (int64_t i = 0; i < count; ++i, output += plane) std::copy_n(rows[i], tile.pixels, output);
  }
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
