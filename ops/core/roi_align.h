// RoiAlign: ONNX's own in its mode `avg`, which is DeformRoIPool without offsets.
#pragma once

#include "core/deform_roi_pool.h"

namespace ortdeform {

class RoiAlign {
 public:
  static constexpr const char* kName = "RoiAlign";
  enum Input { kX, kBoxes, kImages };
  static constexpr InputSchema kInputs[] = {
      {"X"}, {"rois"}, {"batch_indices", Presence::kRequired, DataType::kInt64}};

  explicit RoiAlign(const Attributes& attributes) {
    settings_.bins_y = attributes.Int("output_height", 1, kMaxBins, 1);
    settings_.bins_x = attributes.Int("output_width", 1, kMaxBins, 1);
    settings_.sampling_ratio = attributes.Int("sampling_ratio", 0, kMaxSamples, 0);
    settings_.spatial_scale = attributes.Float("spatial_scale", 1.0f);
    settings_.is_unaligned = attributes.Flag("output_half_pixel");
  }

  RoiPoolProblem Validate(const Inputs& inputs) const {
    RoiPoolProblem problem = settings_;
    problem.map = ExpectFeatureMap(inputs[kX]->shape);
    ExpectRank("batch_indices", inputs[kImages]->shape, 1, "[R]");
    problem.rois = inputs[kImages]->shape[0];
    ExpectShape("rois", inputs[kBoxes]->shape, {problem.rois, 4}, "[R, 4]");
    return problem;
  }

 private:
  RoiPoolProblem settings_{};
};

}  // namespace ortdeform
