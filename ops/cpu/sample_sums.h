// DeformAttention and DeformConvV3 on the CPU. One kernel serves both.
#pragma once

#include "core/deform_attention.h"
#include "core/deform_conv_v3.h"
#include "cpu/float16.h"

namespace ortdeform::cpu {

void SumSamples(Context& context, Isa isa, const SampleSums& sums,
                const DeformAttention::Points<float>& points, const float* x, float* output);
void SumSamples(Context& context, Isa isa, const SampleSums& sums,
                const DeformConvV3::Points<float>& points, const float* x, float* output);

template <class SumsNode>
class SampleSumsKernel {
 public:
  using Node = SumsNode;

  SampleSumsKernel(Isa isa, const Node& /*node*/, const Inputs& /*constants*/) : isa_(isa) {}

  template <class Problem>
  void Run(Context& context, const Problem& problem, FloatInputs& inputs, float* output) const {
    const typename Node::template Points<float> points(problem, inputs.as_given(),
                                                       [&](size_t input) { return inputs[input]; });
    points.ExpectValid();
    SumSamples(context, isa_, problem, points, inputs[Node::kX], output);
  }

 private:
  Isa isa_;
};

}  // namespace ortdeform::cpu
