// DeformRoIPool and DeformPSRoIPool on the CPU. One kernel serves both: they differ only in where
// their bins sample, which `core` says.
#pragma once

#include "core/deform_psroi_pool.h"
#include "core/deform_roi_pool.h"
#include "cpu/float16.h"

namespace ortdeform::cpu {

struct PoolingTensors {
  const float *x, *rois, *offset;
  float* output;
};

void Pool(Context& context, Isa isa, const RoiPoolProblem& problem, const PoolingTensors& tensors);
void Pool(Context& context, Isa isa, const PsRoiPoolProblem& problem,
          const PoolingTensors& tensors);

template <class PoolingNode>
class PoolingKernel {
 public:
  using Node = PoolingNode;

  PoolingKernel(Isa isa, const Node& /*node*/, const Inputs& /*constants*/) : isa_(isa) {}

  template <class Problem>
  void Run(Context& context, const Problem& problem, FloatInputs& inputs, float* output) const {
    const PoolingTensors tensors{inputs[Node::kX], inputs[Node::kRois], inputs[Node::kOffset],
                                 output};
    for (int64_t index = 0; index < problem.rois; ++index) {
      const Roi roi = Roi::At(tensors.rois, index);
      if (roi.IsPastBatch(problem.map.batch)) {
        Refuse("rois[", index, "] has batch index ", roi.batch_index, ", expected less than ",
               problem.map.batch);
      }
    }
    Pool(context, isa_, problem, tensors);
  }

 private:
  Isa isa_;
};

}  // namespace ortdeform::cpu
