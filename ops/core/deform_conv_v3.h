// DeformConvV3, which is DCNv3 and DCNv4: its schema, and where each tap samples.
#pragma once

#include "core/deform_conv.h"
#include "core/sample_sums.h"

namespace ortdeform {

// Each output pixel is a query, each group a head, and each tap a point.
struct ConvV3Problem : SampleSums {
  Level map;
  ConvAxis y, x;
  int64_t out_height, out_width;
  float offset_scale;
  bool removes_centre;
  int64_t offset_channels;

  Shape output_shape() const { return {batch, out_height, out_width, pixel_channels()}; }
};

class DeformConvV3 {
 public:
  static constexpr const char* kName = "DeformConvV3";
  enum Input { kX, kOffset, kMask };
  static constexpr InputSchema kInputs[] = {{"X"}, {"offset"}, {"mask", Presence::kOptional}};
  template <class T>
  class Points;

  explicit DeformConvV3(const Attributes& attributes);

  ConvV3Problem Validate(const Inputs& inputs) const;

 private:
  ConvV3Problem settings_{};
};

template <class T>
class DeformConvV3::Points {
 public:
  // real(input) gives that input's values, or null.
  template <class Real>
  Points(const ConvV3Problem& problem, const Inputs& /*inputs*/, Real real)
      : problem_(problem), offset_(real(kOffset)), mask_(real(kMask)) {}

  ORTDEFORM_HOST_DEVICE bool AreValid() const { return true; }
  void ExpectValid() const {}

  // Taps go column by column. The scale stretches their grid around its centre, too.
  template <class Visit>
  ORTDEFORM_HOST_DEVICE void ForEach(Sum sum, Visit visit) const {
    const ConvAxis y = problem_.y, x = problem_.x;
    const Level map = problem_.map;
    const float scale = problem_.offset_scale, half_y = HalfOf(y), half_x = HalfOf(x);
    const int64_t row = sum.query / problem_.out_width;
    const float centre_y = y.Origin(row) + half_y;
    const float centre_x = x.Origin(sum.query - row * problem_.out_width) + half_x;
    const T* offset = Offsets(sum);
    for (int32_t j = 0; j < x.kernel; ++j) {
      const int32_t removed = problem_.removes_centre && j == x.kernel / 2 ? y.kernel / 2 : -1;
      for (int32_t i = 0; i < y.kernel; ++i) {
        if (i == removed) continue;
        visit(map, centre_y + scale * (y.Reach(i) - half_y + static_cast<float>(offset[1])),
              centre_x + scale * (x.Reach(j) - half_x + static_cast<float>(offset[0])));
        offset += 2;
      }
    }
  }

  ORTDEFORM_HOST_DEVICE const T* Weights(Sum sum) const {
    return mask_ ? mask_ + problem_.IndexOf(sum) * problem_.points
                 : Offsets(sum) + 2 * problem_.points;
  }

  ORTDEFORM_HOST_DEVICE const uint8_t* Padding(int64_t /*image*/) const { return nullptr; }

 private:
  ORTDEFORM_HOST_DEVICE static float HalfOf(ConvAxis axis) {
    return static_cast<float>(int64_t{axis.dilation} * (axis.kernel - 1) / 2);
  }

  // Without a mask, each group's weights follow its offsets.
  ORTDEFORM_HOST_DEVICE const T* Offsets(Sum sum) const {
    const int64_t pixel = sum.image * problem_.queries + sum.query;
    return offset_ + pixel * problem_.offset_channels +
           sum.head * problem_.points * (mask_ ? 2 : 3);
  }

  ConvV3Problem problem_;
  const T *offset_, *mask_;
};

}  // namespace ortdeform
