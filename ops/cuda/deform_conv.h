// DeformConv on a CUDA device.
#pragma once

#include "core/deform_conv.h"
#include "cuda/context.h"

namespace ortdeform::cuda {

class ConvKernel {
 public:
  using Node = DeformConv;

  // Packs the weights now if they are constant, and otherwise in each run. They are on the device
  // of `setup`, which also holds the packed copy.
  ConvKernel(const DeformConv& node, const Inputs& constants, std::unique_ptr<Context> setup);

  void Run(Context& context, const ConvProblem& problem, const Inputs& inputs, void* output) const;

 private:
  std::unique_ptr<Context> setup_;
  int trial_;
  Buffer<std::byte> constant_weights_;
};

}  // namespace ortdeform::cuda
