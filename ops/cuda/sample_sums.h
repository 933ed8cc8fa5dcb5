// DeformAttention and DeformConvV3 on a CUDA device. One kernel serves both.
#pragma once

#include "core/deform_attention.h"
#include "core/deform_conv_v3.h"
#include "cuda/context.h"

namespace ortdeform::cuda {

// Levels that do not fit X give NaN: an error would need a synchronisation.
template <class Node, class Problem>
void SumSamples(Context& context, const Problem& problem, const Inputs& inputs, void* output);

template <class SumsNode>
struct SampleSumsKernel {
  using Node = SumsNode;

  SampleSumsKernel(const Node& /*node*/, const Inputs& /*constants*/, std::unique_ptr<Context>) {}

  template <class Problem>
  void Run(Context& context, const Problem& problem, const Inputs& inputs, void* output) const {
    SumSamples<Node>(context, problem, inputs, output);
  }
};

}  // namespace ortdeform::cuda
