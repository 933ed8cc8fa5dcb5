#include "core/deform_conv.h"

namespace ortdeform {

int64_t ExpectOutputSize(const char* name, const ConvAxis& axis, int64_t size) {
  const int64_t padded = size + axis.pad_before + axis.pad_after;
  const int64_t window = int64_t{axis.dilation} * (axis.kernel - 1) + 1;
  if (padded < window) {
    Refuse("X's ", name, " is ", padded, " with its pads, expected at least the dilated kernel's ",
           window);
  }
  return (padded - window) / axis.stride + 1;
}

WindowSteps::WindowSteps(const Attributes& attributes)
    : strides_(attributes.Ints("strides", 2, 1, kMaxWindow).value_or(Shape(2, 1))),
      dilations_(attributes.Ints("dilations", 2, 1, kMaxWindow).value_or(Shape(2, 1))),
      pads_(attributes.Ints("pads", 4, 0, kMaxWindow).value_or(Shape(4, 0))) {}

ConvAxis WindowSteps::Axis(size_t axis, const Shape& kernel) const {
  return {static_cast<int32_t>(kernel[axis]), static_cast<int32_t>(strides_[axis]),
          static_cast<int32_t>(dilations_[axis]), static_cast<int32_t>(pads_[axis]),
          static_cast<int32_t>(pads_[axis + 2])};
}

ConvWindow::ConvWindow(const Attributes& attributes, int64_t offset_groups)
    : kernel_shape_(attributes.Ints("kernel_shape", 2, 1, kMaxWindow)),
      steps_(attributes),
      groups_(attributes.Int("group", 1, kMaxChannels, 1)),
      offset_groups_(offset_groups) {}

ConvLayer ConvWindow::Layer(const Shape& weights) const {
  ExpectRank("W", weights, 4, "[M, C/group, kH, kW]");
  const int64_t outputs = ExpectWithin("W's output channel count", weights[0], 1, kMaxChannels);
  const int64_t inputs =
      groups_ * ExpectWithin("W's input channel count", weights[1], 1, kMaxChannels);
  const Shape kernel{ExpectWithin("W's height", weights[2], 1, kMaxWindow),
                     ExpectWithin("W's width", weights[3], 1, kMaxWindow)};
  ExpectWithin("W's height times width", kernel[0] * kernel[1], 1, kMaxWindow);
  if (kernel_shape_ && *kernel_shape_ != kernel) {
    Refuse("kernel_shape is ", Describe(*kernel_shape_), ", expected W's ", Describe(kernel));
  }
  if (outputs % groups_ != 0) {
    Refuse("group is ", groups_, ", expected a divisor of W's ", outputs, " output channels");
  }
  if (inputs % offset_groups_ != 0) {
    Refuse("offset_group is ", offset_groups_, ", expected a divisor of the ", inputs,
           " input channels");
  }
  return {steps_.Axis(0, kernel), steps_.Axis(1, kernel), inputs, outputs, groups_, offset_groups_};
}

ConvProblem ConvWindow::Problem(const Shape& x, const Shape& weights,
                                const std::optional<Tensor>& bias) const {
  const FeatureMap map = ExpectFeatureMap(x);
  const ConvLayer layer = Layer(weights);
  if (map.channels != layer.in_channels) {
    Refuse("X has ", map.channels, " channels, expected ", layer.in_channels, " for W of shape ",
           Describe(weights), " and group ", groups_);
  }
  if (bias) ExpectShape("B", bias->shape, {layer.out_channels}, "[M]");
  const int64_t height = ExpectOutputSize("height", layer.y, map.height);
  return {layer, map, height, ExpectOutputSize("width", layer.x, map.width), false, {}};
}

DeformConv::DeformConv(const Attributes& attributes)
    : window_(attributes, attributes.Int("offset_group", 1, kMaxChannels, 1)),
      mask_in_offset_(attributes.Flag("mask_in_offset")),
      activation_{attributes.Flag("relu")},
      precision_(attributes.Flag("int8") ? Precision::kInt8 : Precision::kFloat32),
      trial_(attributes.Int("trial", 0, kMaxWindow, 0)) {}

ConvProblem DeformConv::Validate(const Inputs& inputs) const {
  const auto [layer, map, height, width, no_mask, no_activation] =
      window_.Problem(inputs[kX]->shape, inputs[kWeights]->shape, inputs[kBias]);
  const int64_t taps = layer.all_taps();
  if (mask_in_offset_) {
    if (inputs[kMask]) Refuse("mask is given, expected none with mask_in_offset");
    ExpectShape("offset", inputs[kOffset]->shape, {map.batch, 3 * taps, height, width},
                "[N, 3 * offset_group * kH * kW, oH, oW] with mask_in_offset");
  } else {
    ExpectShape("offset", inputs[kOffset]->shape, {map.batch, 2 * taps, height, width},
                "[N, 2 * offset_group * kH * kW, oH, oW]");
  }
  if (inputs[kMask]) {
    ExpectShape("mask", inputs[kMask]->shape, {map.batch, taps, height, width},
                "[N, offset_group * kH * kW, oH, oW]");
  }
  return {layer, map, height, width, mask_in_offset_, activation_};
}

}  // namespace ortdeform
