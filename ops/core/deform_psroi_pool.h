// DeformPSRoIPool: its schema, its sizes, and where each bin samples.
#pragma once

#include "core/attributes.h"
#include "core/pooling.h"

namespace ortdeform {

struct PsRoiPoolProblem {
  static constexpr Border kBorder = Border::kHalf;

  int32_t bins_y, bins_x;  // Always equal.
  int32_t output_dim, group_size, part_size, sample_per_part, offset_classes;
  float spatial_scale, gamma;
  FeatureMap map;
  int64_t rois;

  Shape output_shape() const { return {rois, output_dim, bins_y, bins_x}; }
  ORTDEFORM_HOST_DEVICE int64_t classes() const { return offset_classes; }
  ORTDEFORM_HOST_DEVICE int64_t class_channels() const { return output_dim / offset_classes; }
  ORTDEFORM_HOST_DEVICE int32_t positions() const { return group_size * group_size; }
  ORTDEFORM_HOST_DEVICE int32_t Position(int32_t p, int32_t q) const {
    return p * group_size / bins_y * group_size + q * group_size / bins_x;
  }
  ORTDEFORM_HOST_DEVICE int64_t offsets_per_roi() const {
    return 2 * classes() * part_size * part_size;
  }
  ORTDEFORM_HOST_DEVICE int32_t MaxSamples(int32_t /*length*/) const { return sample_per_part; }

  ORTDEFORM_HOST_DEVICE Box BoxOf(const Roi& roi) const {
    return {AxisOf(roi.y1, roi.y2), AxisOf(roi.x1, roi.x2)};
  }

  template <class T>
  ORTDEFORM_HOST_DEVICE BinSamples Bin(const Box& box, const T* offsets, int64_t offset_class,
                                       int32_t p, int32_t q) const {
    const int64_t plane = part_size * part_size;
    const int64_t cell = 2 * offset_class * plane + Cell(p) * part_size + Cell(q);
    const float shift_x = offsets ? static_cast<float>(offsets[cell]) : 0.0f;
    const float shift_y = offsets ? static_cast<float>(offsets[cell + plane]) : 0.0f;
    return {Samples(box.y, p, shift_y), Samples(box.x, q, shift_x)};
  }

  // Only inside samples count.
  ORTDEFORM_HOST_DEVICE static float Divisor(const BinSamples&, int32_t rows, int32_t columns) {
    return static_cast<float>(rows * columns);
  }

  // In float32, as MXNet has it. From 22 bins on, that is not always the exact quotient.
  ORTDEFORM_HOST_DEVICE int32_t Cell(int32_t bin) const {
    return static_cast<int32_t>(static_cast<float>(bin) / static_cast<float>(bins_y) *
                                static_cast<float>(part_size));
  }

  ORTDEFORM_HOST_DEVICE BoxAxis AxisOf(float from, float to) const {
    const float low = roundf(from) * spatial_scale - 0.5f;
    const float extent = (roundf(to) + 1.0f) * spatial_scale - 0.5f - low;
    const float size = extent > 0.1f ? extent : 0.1f;
    const float bin_size = size / static_cast<float>(bins_y);
    const float samples = static_cast<float>(sample_per_part);
    return {low, bin_size, gamma * size, samples, bin_size / samples};
  }

  ORTDEFORM_HOST_DEVICE AxisSamples Samples(const BoxAxis& axis, int32_t bin, float shift) const {
    return {axis.BinStart(bin, shift), axis.step, 0.0f, sample_per_part, axis.samples};
  }
};

class DeformPSRoIPool : public PoolingInputs {
 public:
  static constexpr const char* kName = "DeformPSRoIPool";

  explicit DeformPSRoIPool(const Attributes& attributes);

  PsRoiPoolProblem Validate(const Inputs& inputs) const;

 private:
  PsRoiPoolProblem settings_{};
};

}  // namespace ortdeform
