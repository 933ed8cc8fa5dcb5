// The copy of a map that is sampled: slab by slab, channels-last, inside a frame of zeros.
#if defined(ORTDEFORM_CPU_SAMPLER_FRAMED_MAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_SAMPLER_FRAMED_MAP_INL_H
#undef ORTDEFORM_CPU_SAMPLER_FRAMED_MAP_INL_H
#else
#define ORTDEFORM_CPU_SAMPLER_FRAMED_MAP_INL_H
#endif

#include "core/check.h"
#include "core/sampling.h"
#include "cpu/sampler/slabs.h"
#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// One slab of one image, as [frame pixel][channel]. Pixels lie `channels` values apart.
template <class Value>
struct SlabPlane {
  const Value* values;
  int64_t channels, row_values;
};

struct InputMaps {
  const float* values;
  bool is_channels_last;
};

// One row of a slab of the map, as [channel][pixel] or as [pixel][channel].
struct SlabRow {
  const float* values;
  int64_t stride, channels, pixels;
  bool is_channels_last;

  // Writes `count` pixels channels-last.
  HWY_INLINE void Copy(int64_t first, int64_t count, float* to) const {
    is_channels_last ? CopyRows(values + first * stride, stride, count, channels, to, channels)
                     : Transpose(values + first, stride, channels, count, to, channels);
  }
};

class FramedMap {
 public:
  static int64_t ValuesPerImage(const FeatureMap& map) { return map.channels * PlanePixels(map); }

  FramedMap(Context& context, const FeatureMap& map, int64_t images, int64_t value_bytes)
      : map_(map), value_bytes_(value_bytes) {
    const int64_t size = images * ValuesPerImage(map) * value_bytes;
    bytes_ = Allocate<std::byte>(context, size + kOverrunBytes);
    std::fill_n(bytes_.get() + size, kOverrunBytes, std::byte{});
  }

  Frame frame() const { return {map_.height, map_.width}; }
  int64_t value_bytes() const { return value_bytes_; }

  // In the slab's [frame pixel][channel] array for the `image`th of the images held.
  template <class T>
  T* At(int64_t image, const Slab& slab, int64_t pixel = 0) const {
    const int64_t plane = (image * map_.channels + slab.first_channel) * PlanePixels(map_);
    return reinterpret_cast<T*>(bytes_.get() + (plane + pixel * slab.channels) * value_bytes_);
  }

  template <class Value>
  SlabPlane<Value> PlaneOf(int64_t image, const Slab& slab) const {
    return {At<Value>(image, slab), slab.channels, frame().pitch() * slab.channels};
  }

  // copy_row(SlabRow, Value*) writes one row channels-last.
  template <class Value, class CopyRow>
  void Fill(Context& context, const std::vector<Slab>& slabs, InputMaps x, int64_t first_image,
            int64_t images, const CopyRow& copy_row) {
    constexpr int64_t kValuesPerTask = 1 << 15;
    const int32_t height = map_.height, width = map_.width;
    const int64_t band_rows = CeilDiv(kValuesPerTask, width * slabs.front().channels);
    const int64_t bands = CeilDiv(height, band_rows), slab_count = slabs.size();
    const int64_t pixels = int64_t{height} * width;
    // Ordered by image and row, as the tiles are, so that a thread samples what it has copied.
    ParallelFor(context, images * slab_count * bands, [&](int64_t task) HWY_ATTR {
      const int64_t image = task / bands / slab_count;
      const auto first_row = static_cast<int32_t>(task / slab_count % bands * band_rows);
      const auto end_row = static_cast<int32_t>(std::min<int64_t>(first_row + band_rows, height));
      const Slab& slab = slabs[task % slab_count];
      const auto [channel_step, pixel_step] =
          x.is_channels_last ? std::pair(int64_t{1}, map_.channels) : std::pair(pixels, int64_t{1});
      const float* source = x.values + (first_image + image) * map_.channels * pixels +
                            slab.first_channel * channel_step;
      const auto at = [&](int64_t pixel) { return At<Value>(image, slab, pixel); };

      if (first_row == 0) std::fill(at(0), at(frame().Index(0, 0)), Value{});
      for (int32_t row = first_row; row < end_row; ++row) {
        copy_row(SlabRow{source + pixel_step * row * width, channel_step * pixel_step,
                         slab.channels, width, x.is_channels_last},
                 at(frame().Index(row, 0)));
        std::fill_n(at(frame().Index(row, width)), slab.channels, Value{});
      }
      if (end_row == height)
        std::fill(at(frame().Index(height, 0)), at(PlanePixels(map_)), Value{});
    });
  }

 private:
  // A blend may read two vectors from any channel.
  static constexpr int64_t kOverrunBytes = 2 * kLanes * sizeof(float);

  // Rounded so that every plane is aligned.
  static int64_t PlanePixels(const FeatureMap& map) {
    return RoundUp(Frame{map.height, map.width}.pixels(), kAlignment / sizeof(float));
  }

  FeatureMap map_;
  int64_t value_bytes_;
  Buffer<std::byte> bytes_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
