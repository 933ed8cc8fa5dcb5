// DeformAttention: its schema, and where each query samples.
#pragma once

#include "core/attributes.h"
#include "core/sample_sums.h"

namespace ortdeform {

// How to step through a tensor that broadcasts to [N, Q, M, L, P, 2]. Where all levels' points
// share one axis, `point` counts those of all levels, and `level` is 0.
struct PointStrides {
  int64_t image, query, head, level, point, axis;
};

struct AttentionProblem : SampleSums {
  int64_t levels;
  bool has_level_axis;
  PointStrides locations, origins, scales;

  Shape output_shape() const { return {batch, queries, pixel_channels()}; }
};

class DeformAttention {
 public:
  static constexpr const char* kName = "DeformAttention";
  enum Input { kX, kShapes, kLocations, kWeights, kPoints, kOrigins, kScales, kPadding };
  static constexpr InputSchema kInputs[] = {{"X"},
                                            {"shapes", Presence::kRequired, DataType::kInt64},
                                            {"locations"},
                                            {"weights"},
                                            {"points", Presence::kOptional, DataType::kInt64},
                                            {"origins", Presence::kOptional},
                                            {"scales", Presence::kOptional},
                                            {"padding", Presence::kOptional, DataType::kBool}};
  template <class T>
  class Points;

  explicit DeformAttention(const Attributes& attributes) : softmax_(attributes.Flag("softmax")) {}

  AttentionProblem Validate(const Inputs& inputs) const;

 private:
  bool softmax_;
};

template <class T>
class DeformAttention::Points {
 public:
  // real(input) gives that input's values, or null.
  template <class Real>
  Points(const AttentionProblem& problem, const Inputs& inputs, Real real)
      : problem_(problem),
        shapes_(DataOf<int64_t>(inputs[kShapes])),
        counts_(DataOf<int64_t>(inputs[kPoints])),
        padding_(DataOf<uint8_t>(inputs[kPadding])),
        locations_(real(kLocations)),
        origins_(real(kOrigins)),
        scales_(real(kScales)),
        weights_(real(kWeights)),
        equal_count_(static_cast<int32_t>(problem.points / problem.levels)) {}

  ORTDEFORM_HOST_DEVICE bool AreValid() const { return ShapesFit() && CountsFit(); }

  // For the host, which can say why.
  void ExpectValid() const {
    if (!ShapesFit()) {
      Refuse("shapes holds ", Describe({shapes_, shapes_ + 2 * problem_.levels}),
             ", expected heights and widths of 1 to ", kMaxSide, " that make X's ", problem_.pixels,
             " pixels");
    }
    if (!CountsFit()) {
      Refuse("points holds ", Describe({counts_, counts_ + problem_.levels}),
             ", expected positive counts that make the ", problem_.points, " of locations");
    }
  }

  template <class Visit>
  ORTDEFORM_HOST_DEVICE void ForEach(Sum sum, Visit visit) const {
    Cursor locations(locations_, problem_.locations, sum);
    Cursor origins(origins_, problem_.origins, sum), scales(scales_, problem_.scales, sum);
    int32_t start = 0, first = 0;
    for (int32_t l = 0; l < problem_.levels; ++l) {
      const Level level{static_cast<int32_t>(shapes_[2 * l]),
                        static_cast<int32_t>(shapes_[2 * l + 1]), start};
      const int32_t count = counts_ ? static_cast<int32_t>(counts_[l]) : equal_count_;
      for (int32_t p = first; p < first + count; ++p) {
        const auto place = [&](int axis, int32_t length) {
          float share = locations.At(l, p, axis);
          if (scales_) share *= scales.At(l, p, axis);
          if (origins_) share += origins.At(l, p, axis);
          return share * static_cast<float>(length) - 0.5f;
        };
        visit(level, place(1, level.height), place(0, level.width));
      }
      start += level.height * level.width;
      if (!problem_.has_level_axis) first += count;
    }
  }

  ORTDEFORM_HOST_DEVICE const T* Weights(Sum sum) const {
    return weights_ + problem_.IndexOf(sum) * problem_.points;
  }

  ORTDEFORM_HOST_DEVICE const uint8_t* Padding(int64_t image) const {
    return padding_ ? padding_ + image * problem_.pixels : nullptr;
  }

 private:
  // One sum's part of a tensor. The strides of an input that was left out are 0.
  struct Cursor {
    const T* first;
    int64_t level, point, axis;

    ORTDEFORM_HOST_DEVICE Cursor(const T* values, const PointStrides& by, Sum sum)
        : first(values + (sum.image * by.image + sum.query * by.query + sum.head * by.head)),
          level(by.level),
          point(by.point),
          axis(by.axis) {}

    ORTDEFORM_HOST_DEVICE float At(int32_t l, int32_t p, int a) const {
      return static_cast<float>(first[l * level + p * point + a * axis]);
    }
  };

  ORTDEFORM_HOST_DEVICE bool ShapesFit() const {
    int64_t pixels = 0;
    for (int64_t l = 0; l < problem_.levels; ++l) {
      const int64_t height = shapes_[2 * l], width = shapes_[2 * l + 1];
      if (height < 1 || height > kMaxSide || width < 1 || width > kMaxSide) return false;
      pixels += height * width;
    }
    return pixels == problem_.pixels;
  }

  ORTDEFORM_HOST_DEVICE bool CountsFit() const {
    int64_t points = 0;
    for (int64_t l = 0; counts_ && l < problem_.levels; ++l) {
      if (counts_[l] < 1 || counts_[l] > kMaxPoints) return false;
      points += counts_[l];
    }
    return !counts_ || points == problem_.points;
  }

  AttentionProblem problem_;
  const int64_t *shapes_, *counts_;
  const uint8_t* padding_;
  const T *locations_, *origins_, *scales_, *weights_;
  int32_t equal_count_;
};

}  // namespace ortdeform
