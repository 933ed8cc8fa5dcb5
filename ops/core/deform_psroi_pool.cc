#include "core/deform_psroi_pool.h"

namespace ortdeform {

DeformPSRoIPool::DeformPSRoIPool(const Attributes& attributes) {
  settings_.output_dim = attributes.Int("output_dim", 1, kMaxChannels);
  settings_.group_size = attributes.Int("group_size", 1, kMaxBins);
  settings_.bins_y = settings_.bins_x = attributes.Int("pooled_size", 1, kMaxBins);
  const int32_t part_size = attributes.Int("part_size", 0, kMaxBins, 0);
  settings_.part_size = part_size > 0 ? part_size : settings_.bins_y;
  settings_.sample_per_part = attributes.Int("sample_per_part", 1, kMaxSamples, 4);
  settings_.offset_classes = 1;
  settings_.spatial_scale = attributes.Float("spatial_scale", 1.0f);
  settings_.gamma = attributes.Float("gamma", 0.1f);
}

PsRoiPoolProblem DeformPSRoIPool::Validate(const Inputs& inputs) const {
  PsRoiPoolProblem problem = settings_;
  const FeatureMap map = problem.map = ExpectFeatureMap(inputs[kX]->shape);
  ExpectShape("X", inputs[kX]->shape,
              {map.batch, int64_t{problem.output_dim} * problem.positions(), map.height, map.width},
              "[N, output_dim * group_size^2, H, W]");
  problem.rois = RoiCount(inputs);
  if (!inputs[kOffset]) return problem;

  const Shape& offset = inputs[kOffset]->shape;
  constexpr const char* kLayout = "[R, 2 * classes, part_size, part_size]";
  ExpectRank("offset", offset, 4, kLayout);
  if (offset[1] == 0 || offset[1] % 2 != 0 || problem.output_dim % (offset[1] / 2) != 0) {
    Refuse("offset has ", offset[1], " channels, expected twice a divisor of output_dim (",
           problem.output_dim, ")");
  }
  ExpectShape("offset", offset, {problem.rois, offset[1], problem.part_size, problem.part_size},
              kLayout);
  problem.offset_classes = static_cast<int32_t>(offset[1] / 2);
  return problem;
}

}  // namespace ortdeform
