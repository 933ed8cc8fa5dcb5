// Convolutions on the CPU: deformable, plain, and linear layers as the plainest.
#pragma once

#include "core/fused_layers.h"
#include "cpu/conv/weights.h"
#include "cpu/float16.h"

namespace ortdeform::cpu {

struct ConvTensors {
  const float *x, *offset, *bias, *mask, *residual;
  float* output;
};

class Convolution {
 public:
  Convolution(Isa isa, bool has_constant_weights)
      : isa_(isa), has_constant_weights_(has_constant_weights) {}

  // `weights` is only called when they are to be packed.
  void Run(Context& context, const LayerProblem& problem, const ConvTensors& tensors,
           const std::function<const float*()>& weights) const;

 private:
  Isa isa_;
  bool has_constant_weights_;
  mutable PackedOnce<PackedWeights> float_weights_;
  mutable PackedOnce<Int16Weights> int16_weights_;
  mutable PackedOnce<Int8Weights> int8_weights_;
};

class ConvKernel {
 public:
  using Node = DeformConv;

  ConvKernel(Isa isa, const DeformConv& node, const Inputs& constants)
      : precision_(node.precision()), convolution_(isa, constants[Node::kWeights].has_value()) {
    if (const auto& weights = constants[Node::kWeights]) node.Layer(weights->shape);  // Refuses.
  }

  void Run(Context& context, const ConvProblem& problem, FloatInputs& inputs, float* output) const {
    const ConvTensors tensors{inputs[Node::kX],
                              inputs[Node::kOffset],
                              inputs[Node::kBias],
                              inputs[Node::MaskInput(problem)],
                              nullptr,
                              output};
    convolution_.Run(context, AsLayer(problem, precision_), tensors,
                     [&] { return inputs[Node::kWeights]; });
  }

 private:
  Precision precision_;
  Convolution convolution_;
};

template <class FusedNode>
class FusedKernel {
 public:
  using Node = FusedNode;

  FusedKernel(Isa isa, const Node& /*node*/, const Inputs& constants)
      : convolution_(isa, constants[Node::kWeights].has_value()) {}

  void Run(Context& context, const LayerProblem& problem, FloatInputs& inputs,
           float* output) const {
    ConvTensors tensors{inputs[Node::kX],        nullptr, inputs[Node::kBias], nullptr,
                        inputs[Node::kResidual], output};
    if constexpr (std::is_same_v<Node, FusedDeformConv>) {
      tensors.offset = inputs[Node::kOffset];
      tensors.mask = inputs[DeformConv::MaskInput(problem.conv)];
    }
    convolution_.Run(context, problem, tensors, [&] { return inputs[Node::kWeights]; });
  }

 private:
  Convolution convolution_;
};

}  // namespace ortdeform::cpu
