#include "core/deform_roi_pool.h"

namespace ortdeform {

DeformRoIPool::DeformRoIPool(const Attributes& attributes) {
  settings_.bins_y = attributes.Int("pooled_height", 1, kMaxBins);
  settings_.bins_x = attributes.Int("pooled_width", 1, kMaxBins);
  // Both 0 and torchvision's -1 mean adaptive sampling.
  settings_.sampling_ratio = attributes.Int("sampling_ratio", -1, kMaxSamples, 0);
  settings_.spatial_scale = attributes.Float("spatial_scale", 1.0f);
  settings_.gamma = attributes.Float("gamma", 0.1f);
}

RoiPoolProblem DeformRoIPool::Validate(const Inputs& inputs) const {
  RoiPoolProblem problem = settings_;
  problem.map = ExpectFeatureMap(inputs[kX]->shape);
  problem.rois = RoiCount(inputs);
  if (inputs[kOffset]) {
    ExpectShape("offset", inputs[kOffset]->shape, {problem.rois, 2, problem.bins_y, problem.bins_x},
                "[R, 2, pooled_height, pooled_width]");
  }
  return problem;
}

}  // namespace ortdeform
