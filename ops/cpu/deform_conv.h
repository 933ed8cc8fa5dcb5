// DeformConv on the CPU.
#pragma once

#include <mutex>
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

  ConvKernel(Isa isa, const DeformConv& node, const Inputs& constants);

  // Constant weights are packed once, by the first run: only a run has threads to do it with.
  void Run(Context& context, const ConvProblem& problem, FloatInputs& inputs, float* output) const;

 private:
  Isa isa_;
  bool has_constant_weights_;
  mutable Heap heap_;
  mutable std::once_flag packed_once_;
  mutable PackedWeights constant_weights_;
};

}  // namespace ortdeform::cpu
