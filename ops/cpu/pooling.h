// The poolings on the CPU. One kernel serves all: they differ only in where
// their bins sample, which `core` says.
#pragma once

#include <algorithm>

#include "core/deform_psroi_pool.h"
#include "core/roi_align.h"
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

class RoiAlignKernel {
 public:
  using Node = RoiAlign;

  RoiAlignKernel(Isa isa, const Node& /*node*/, const Inputs& /*constants*/) : isa_(isa) {}

  void Run(Context& context, const RoiPoolProblem& problem, FloatInputs& inputs,
           float* output) const {
    constexpr int64_t kMostImages = 1 << 24;  // A RoI holds its image's index as a float.
    const int64_t last_image = std::min(problem.map.batch, kMostImages) - 1;
    const Buffer<float> rois = Allocate<float>(context, 5 * problem.rois);
    for (int64_t index = 0; index < problem.rois; ++index) {
      const int64_t image = DataOf<int64_t>(inputs.as_given()[Node::kImages])[index];
      if (image < 0 || image > last_image) {
        Refuse("batch_indices[", index, "] is ", image, ", expected 0 to ", last_image);
      }
      rois[5 * index] = static_cast<float>(image);
      std::copy_n(inputs[Node::kBoxes] + 4 * index, 4, &rois[5 * index + 1]);
    }
    Pool(context, isa_, problem, {inputs[Node::kX], rois.get(), nullptr, output});
  }

 private:
  Isa isa_;
};

}  // namespace ortdeform::cpu
