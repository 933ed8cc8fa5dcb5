#include "core/fused_layers.h"

#include <algorithm>

namespace ortdeform {
namespace {

Shape ChannelsFirst(const char* input, const Shape& shape) {
  ExpectRank(input, shape, 4, "[N, H, W, C]");
  return {shape[0], shape[3], shape[1], shape[2]};
}

LayerProblem AsPlainLayer(const ConvProblem& conv) {
  LayerProblem problem = AsLayer(conv, Precision::kFloat32);
  problem.is_deformable = false;
  return problem;
}

}  // namespace

Shape LayerProblem::output_shape() const {
  const Shape& shape = total_shape;
  return channels_last.y && !is_linear ? Shape{shape[0], shape[2], shape[3], shape[1]} : shape;
}

LayerProblem AsLayer(const ConvProblem& conv, Precision precision) {
  const auto kind = conv.activation.is_relu ? FusedActivation::kRelu : FusedActivation::kNone;
  return {conv, true, precision, false, {}, {kind}, conv.output_shape()};
}

Fusion::Fusion(const Attributes& attributes)
    : is_int16_(attributes.Flag("int16")),
      channels_last_{attributes.Flag("channels_last_x"), attributes.Flag("channels_last_residual"),
                     attributes.Flag("channels_last_y")},
      activation_{FusedActivation::Kind(attributes.Int("activation", 0, FusedActivation::kGelu, 0)),
                  attributes.Float("alpha", 0.01f)} {}

Shape Fusion::MapShape(const Tensor& x) const {
  return channels_last_.x ? ChannelsFirst("X", x.shape) : x.shape;
}

LayerProblem Fusion::Complete(LayerProblem problem, const std::optional<Tensor>& residual) const {
  if (is_int16_ && problem.precision == Precision::kFloat32) problem.precision = Precision::kInt16;
  problem.activation = activation_;
  problem.channels_last = problem.is_linear ? ChannelsLast{true, true, true} : channels_last_;
  if (!residual) return problem;

  const bool is_turned = channels_last_.residual && !problem.is_linear;
  problem.residual_shape = is_turned ? ChannelsFirst("residual", residual->shape) : residual->shape;
  problem.total_shape = ExpectBroadcast("residual", problem.residual_shape, problem.sums_shape);
  if (channels_last_.y && !problem.is_linear) {
    ExpectRank("residual", problem.total_shape, 4, "at most four axes");
  }
  return problem;
}

LayerProblem FusedDeformConv::Validate(const Inputs& inputs) const {
  Inputs as_planes = inputs;
  as_planes[kX]->shape = fusion_.MapShape(*inputs[kX]);
  return fusion_.Complete(AsLayer(conv_.Validate(as_planes), conv_.precision()), inputs[kResidual]);
}

LayerProblem FusedConv::Validate(const Inputs& inputs) const {
  const ConvProblem conv =
      window_.Problem(fusion_.MapShape(*inputs[kX]), inputs[kWeights]->shape, inputs[kBias]);
  return fusion_.Complete(AsPlainLayer(conv), inputs[kResidual]);
}

LayerProblem Linear::Validate(const Inputs& inputs) const {
  const Shape &x = inputs[kX]->shape, &weights = inputs[kWeights]->shape;
  ExpectRank("W", weights, 2, is_transposed_ ? "[M, C]" : "[C, M]");
  const int64_t channels =
      ExpectWithin("W's input count", weights[is_transposed_], 1, kMaxChannels);
  const int64_t outputs =
      ExpectWithin("W's output count", weights[!is_transposed_], 1, kMaxChannels);
  if (x.empty() || x.back() != channels) {
    Refuse("X has shape ", Describe(x), ", expected a last axis of ", channels, " for W of shape ",
           Describe(weights));
  }
  if (inputs[kBias]) ExpectShape("B", inputs[kBias]->shape, {outputs}, "[M]");
  Shape shape = x;
  shape.back() = outputs;
  ExpectCountable(shape);
  const int64_t rows = ExpectWithin("X's row count", ElementCount(shape) / outputs, 0, kMaxPixels);

  constexpr ConvAxis kPoint{1, 1, 1, 0, 0};
  const FeatureMap row{1, channels, 1, static_cast<int32_t>(rows)};
  LayerProblem problem =
      AsPlainLayer({{kPoint, kPoint, channels, outputs, 1, 1}, row, 1, rows, false, {}});
  problem.has_outputs_last = !is_transposed_;
  problem.is_linear = true;
  problem.sums_shape = problem.residual_shape = problem.total_shape = shape;
  return fusion_.Complete(problem, inputs[kResidual]);
}

}  // namespace ortdeform
