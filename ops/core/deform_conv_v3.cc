#include "core/deform_conv_v3.h"

namespace ortdeform {

DeformConvV3::DeformConvV3(const Attributes& attributes) {
  const std::optional<Shape> kernel = attributes.Ints("kernel_shape", 2, 1, kMaxWindow);
  if (!kernel) Refuse("the attribute kernel_shape is missing");
  const WindowSteps steps(attributes);
  settings_.y = steps.Axis(0, *kernel), settings_.x = steps.Axis(1, *kernel);
  settings_.heads = attributes.Int("group", 1, kMaxChannels, 1);
  settings_.offset_scale = attributes.Float("offset_scale", 1.0f);
  settings_.removes_centre = attributes.Flag("remove_center");
  settings_.softmax = attributes.Flag("softmax");
  const int64_t taps = ElementCount(*kernel) - settings_.removes_centre;
  settings_.points = static_cast<int32_t>(ExpectWithin("the tap count", taps, 1, kMaxPoints));
}

ConvV3Problem DeformConvV3::Validate(const Inputs& inputs) const {
  const Shape &x = inputs[kX]->shape, &offset = inputs[kOffset]->shape;
  ExpectRank("X", x, 4, "[N, H, W, C]");
  const FeatureMap map = ExpectFeatureMap({x[0], x[3], x[1], x[2]});
  ConvV3Problem problem = settings_;
  if (map.channels % problem.heads != 0) {
    Refuse("group is ", problem.heads, ", expected a divisor of X's ", map.channels, " channels");
  }
  problem.batch = map.batch, problem.channels = map.channels / problem.heads;
  problem.map = {map.height, map.width, 0}, problem.pixels = x[1] * x[2];
  const int64_t height = problem.out_height = ExpectOutputSize("height", problem.y, map.height);
  const int64_t width = problem.out_width = ExpectOutputSize("width", problem.x, map.width);
  problem.queries = height * width;

  const int64_t taps = problem.heads * problem.points;
  if (inputs[kMask]) {
    problem.offset_channels = 2 * taps;
    ExpectShape("offset", offset, {map.batch, height, width, 2 * taps}, "[N, oH, oW, 2 * G * K]");
    ExpectShape("mask", inputs[kMask]->shape, {map.batch, height, width, taps},
                "[N, oH, oW, G * K]");
  } else {
    // DCNv4 rounds its channels up to a multiple of 8.
    const bool is_rounded = !offset.empty() && offset.back() == RoundUp(3 * taps, 8);
    problem.offset_channels = is_rounded ? offset.back() : 3 * taps;
    ExpectShape("offset", offset, {map.batch, height, width, problem.offset_channels},
                "[N, oH, oW, 3 * G * K] without a mask, or that rounded up to 8 channels");
  }
  return problem;
}

}  // namespace ortdeform
