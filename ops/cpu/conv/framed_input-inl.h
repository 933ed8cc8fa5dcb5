// The convolution's copy of its input: slab by slab, channels-last, inside a frame of zeros.
#if defined(ORTDEFORM_CPU_CONV_FRAMED_INPUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_FRAMED_INPUT_INL_H
#undef ORTDEFORM_CPU_CONV_FRAMED_INPUT_INL_H
#else
#define ORTDEFORM_CPU_CONV_FRAMED_INPUT_INL_H
#endif

#include "cpu/deform_conv.h"
#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// Cuts the input channels into slabs, none of which crosses an offset group or a multiple of `run`.
inline std::vector<Slab> CutIntoSlabs(const ConvLayer& layer, int64_t run) {
  const int64_t shared = layer.offset_group_inputs();
  std::vector<Slab> slabs;
  for (int64_t first = 0; first < layer.in_channels; first += slabs.back().channels) {
    const int64_t channels = std::min({kSlabChannels, run - first % run, shared - first % shared});
    slabs.push_back({first, channels, first / shared});
  }
  return slabs;
}

class FramedInput {
 public:
  static int64_t FloatsPerImage(const FeatureMap& map) { return map.channels * PlanePixels(map); }

  FramedInput(Context& context, const FeatureMap& map, int64_t images)
      : map_(map), values_(Allocate<float>(context, images * FloatsPerImage(map) + kLanes)) {
    std::fill_n(values_.get() + images * FloatsPerImage(map), kLanes, 0.0f);
  }

  Frame frame() const { return {map_.height, map_.width}; }

  // The slab's [frame pixel][channel] array for the `image`th of the images held.
  float* Plane(int64_t image, const Slab& slab) const {
    return values_.get() + (image * map_.channels + slab.first_channel) * PlanePixels(map_);
  }

  void Fill(Context& context, const std::vector<Slab>& slabs, const float* x, int64_t first_image,
            int64_t images) {
    constexpr int64_t kFloatsPerTask = 1 << 15;
    const int64_t band_rows = CeilDiv(kFloatsPerTask, map_.width * slabs.front().channels);
    const int64_t bands = CeilDiv(map_.height, band_rows), slab_count = slabs.size();
    const int64_t pixels = int64_t{map_.height} * map_.width;
    // Ordered by image and row, as the tiles are, so that a thread samples what it has copied.
    ParallelFor(context, images * slab_count * bands, [&](int64_t task) HWY_ATTR {
      const int64_t image = task / bands / slab_count,
                    first_row = task / slab_count % bands * band_rows;
      const Slab& slab = slabs[task % slab_count];
      FillRows(x + ((first_image + image) * map_.channels + slab.first_channel) * pixels,
               slab.channels, first_row, std::min<int64_t>(first_row + band_rows, map_.height),
               Plane(image, slab));
    });
  }

 private:
  // Rounded so that every plane is aligned.
  static int64_t PlanePixels(const FeatureMap& map) {
    return RoundUp(Frame{map.height, map.width}.pixels(), kAlignment / sizeof(float));
  }

  void FillRows(const float* source, int64_t channels, int32_t first_row, int32_t end_row,
                float* plane) const {
    const int32_t height = map_.height, width = map_.width;
    const auto at = [&](int32_t row, int32_t column) {
      return plane + frame().Index(row, column) * channels;
    };
    if (first_row == 0) std::fill(plane, at(0, 0), 0.0f);
    for (int32_t row = first_row; row < end_row; ++row) {
      Transpose(source + int64_t{row} * width, int64_t{height} * width, channels, width, at(row, 0),
                channels);
      std::fill_n(at(row, width), channels, 0.0f);
    }
    if (end_row == height) std::fill(at(height, 0), plane + PlanePixels(map_) * channels, 0.0f);
  }

  FeatureMap map_;
  Buffer<float> values_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
