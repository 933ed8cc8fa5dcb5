// FusedDeformConv, FusedConv and Linear: layers that add a residual, apply an activation, and may
// keep their maps channels-last. All three are one problem to the CPU, which alone has kernels.
#pragma once

#include "core/deform_conv.h"

namespace ortdeform {

struct FusedActivation {
  // The values of the attribute `activation`.
  enum Kind { kNone, kRelu, kLeakyRelu, kRelu6, kHardSwish, kSilu, kGelu } kind = kNone;
  float slope = 0;
};

// Which tensors are [N, H, W, C]. Offsets and masks never are.
struct ChannelsLast {
  bool x = false, residual = false, y = false;
};

struct LayerProblem {
  ConvProblem conv;
  bool is_deformable;
  Precision precision;
  bool has_outputs_last = false;  // W is [inputs, outputs].
  ChannelsLast channels_last{};
  FusedActivation activation{};
  // Channels-first, whatever the layout. They differ where the residual is broadcast, or the sums.
  Shape sums_shape, residual_shape = sums_shape, total_shape = sums_shape;
  bool is_linear = false;  // Those shapes then have the channels last themselves.

  bool broadcasts() const { return sums_shape != residual_shape; }
  Shape output_shape() const;
};

// What all three take beside their own attributes.
class Fusion {
 public:
  explicit Fusion(const Attributes& attributes);

  // X's shape as [N, C, H, W].
  Shape MapShape(const Tensor& x) const;
  LayerProblem Complete(LayerProblem problem, const std::optional<Tensor>& residual) const;

 private:
  bool is_int16_;
  ChannelsLast channels_last_;
  FusedActivation activation_;
};

class FusedDeformConv {
 public:
  static constexpr const char* kName = "FusedDeformConv";
  enum Input { kX, kWeights, kOffset, kBias, kMask, kResidual };
  static constexpr InputSchema kInputs[] = {{"X"},
                                            {"W"},
                                            {"offset"},
                                            {"B", Presence::kOptional},
                                            {"mask", Presence::kOptional},
                                            {"residual", Presence::kOptional}};

  explicit FusedDeformConv(const Attributes& attributes) : conv_(attributes), fusion_(attributes) {}

  LayerProblem Validate(const Inputs& inputs) const;

 private:
  DeformConv conv_;
  Fusion fusion_;
};

struct PlainInputs {
  enum Input { kX, kWeights, kBias, kResidual };
  static constexpr InputSchema kInputs[] = {
      {"X"}, {"W"}, {"B", Presence::kOptional}, {"residual", Presence::kOptional}};
};

class FusedConv : public PlainInputs {
 public:
  static constexpr const char* kName = "FusedConv";

  explicit FusedConv(const Attributes& attributes) : window_(attributes, 1), fusion_(attributes) {}

  LayerProblem Validate(const Inputs& inputs) const;

 private:
  ConvWindow window_;
  Fusion fusion_;
};

// A 1 x 1 convolution of one channels-last row of pixels.
class Linear : public PlainInputs {
 public:
  static constexpr const char* kName = "Linear";

  explicit Linear(const Attributes& attributes)
      : is_transposed_(attributes.Flag("transposed")), fusion_(attributes) {}

  LayerProblem Validate(const Inputs& inputs) const;

 private:
  bool is_transposed_;
  Fusion fusion_;
};

LayerProblem AsLayer(const ConvProblem& conv, Precision precision);

}  // namespace ortdeform
