// DeformConv on the CPU.
#pragma once

#include <vector>

#include "core/deform_conv.h"
#include "cpu/float16.h"

namespace ortdeform::cpu {

// A run of input channels that share their offsets, stored channels-last and sampled together.
struct Slab {
  int64_t first_channel, channels, offset_group;
};

// A layer's weights, in the order in which one instruction set's kernel reads them.
struct PackedWeights {
  std::vector<Slab> slabs;
  Buffer<float> values;
};

struct ConvTensors {
  const float *x, *offset, *bias, *mask;
  float* output;
};

class ConvKernel {
 public:
  using Node = DeformConv;

  // Packs the weights now if they are constant, and otherwise in each run.
  ConvKernel(Isa isa, const DeformConv& node, const Inputs& constants);
  ConvKernel(const ConvKernel&) = delete;

  void Run(Context& context, const ConvProblem& problem, FloatInputs& inputs, float* output) const;

 private:
  Isa isa_;
  SerialContext heap_;
  std::optional<PackedWeights> constant_weights_;
};

}  // namespace ortdeform::cpu
