// DeformRoIPool: its schema, its sizes, and where each bin samples.
#pragma once

#include "core/attributes.h"
#include "core/pooling.h"

namespace ortdeform {

struct RoiPoolProblem {
  static constexpr Border kBorder = Border::kAlign;

  int32_t bins_y, bins_x, sampling_ratio;
  float spatial_scale, gamma;
  FeatureMap map;
  int64_t rois;
  bool is_unaligned;  // As in the first Mask R-CNN: no half pixel, and a box of at least one.

  Shape output_shape() const { return {rois, map.channels, bins_y, bins_x}; }
  ORTDEFORM_HOST_DEVICE int64_t classes() const { return 1; }
  ORTDEFORM_HOST_DEVICE int64_t class_channels() const { return map.channels; }
  ORTDEFORM_HOST_DEVICE int32_t positions() const { return 1; }
  ORTDEFORM_HOST_DEVICE int32_t Position(int32_t, int32_t) const { return 0; }
  ORTDEFORM_HOST_DEVICE int64_t offsets_per_roi() const { return 2 * bins_y * bins_x; }

  // Adaptive samples are over half a pixel apart, so no more than this many fit on the map.
  ORTDEFORM_HOST_DEVICE int32_t MaxSamples(int32_t length) const {
    return sampling_ratio > 0 ? sampling_ratio : 2 * length + 6;
  }

  ORTDEFORM_HOST_DEVICE Box BoxOf(const Roi& roi) const {
    return {AxisOf(roi.y1, roi.y2, bins_y), AxisOf(roi.x1, roi.x2, bins_x)};
  }

  template <class T>
  ORTDEFORM_HOST_DEVICE BinSamples Bin(const Box& box, const T* offsets, int64_t /*class*/,
                                       int32_t p, int32_t q) const {
    const float shift_x = offsets ? static_cast<float>(offsets[p * bins_x + q]) : 0.0f;
    const float shift_y = offsets ? static_cast<float>(offsets[(bins_y + p) * bins_x + q]) : 0.0f;
    return {Samples(box.y, p, shift_y, map.height), Samples(box.x, q, shift_x, map.width)};
  }

  // Outside samples count too.
  ORTDEFORM_HOST_DEVICE static float Divisor(const BinSamples& bin, int32_t, int32_t) {
    return bin.y.total * bin.x.total;
  }

  // The order of operations is mmcv's, because `ceil` magnifies the last bit.
  ORTDEFORM_HOST_DEVICE BoxAxis AxisOf(float from, float to, int32_t bins) const {
    const float shift = is_unaligned ? 0.0f : 0.5f, low = from * spatial_scale - shift;
    const float length = (to * spatial_scale - shift) - low;
    const float size = is_unaligned ? fmaxf(length, 1.0f) : length;
    const float bin_size = size / static_cast<float>(bins);
    const float samples = sampling_ratio > 0 ? static_cast<float>(sampling_ratio) : ceilf(bin_size);
    return {low, bin_size, gamma * size, samples, bin_size / samples};
  }

  ORTDEFORM_HOST_DEVICE AxisSamples Samples(const BoxAxis& axis, int32_t bin, float shift,
                                            int32_t length) const {
    const float start = axis.BinStart(bin, shift), step = axis.step, total = axis.samples;
    if (!(total >= 1.0f)) return {start, 0.0f, 0.0f, 0, 0.0f};
    const int32_t most = MaxSamples(length);
    if (total <= static_cast<float>(most)) {
      return {start, step, 0.5f, static_cast<int32_t>(total), total};
    }
    // An enormous bin: skip the samples before the map, and stop after it.
    const float before_map = fmaxf(floorf((-1.0f - start) / step - 1.0f), 0.0f);
    return {start, step, fminf(before_map, total - static_cast<float>(most)) + 0.5f, most, total};
  }
};

class DeformRoIPool : public PoolingInputs {
 public:
  static constexpr const char* kName = "DeformRoIPool";

  explicit DeformRoIPool(const Attributes& attributes);

  RoiPoolProblem Validate(const Inputs& inputs) const;

 private:
  RoiPoolProblem settings_{};
};

}  // namespace ortdeform
