// DeformRoIPool and DeformPSRoIPool on a CUDA device.
#pragma once

#include "core/deform_psroi_pool.h"
#include "core/deform_roi_pool.h"
#include "cuda/context.h"

namespace ortdeform::cuda {

// A RoI whose batch index is past the batch gives NaN: an error would need a synchronisation.
template <class Problem>
void Pool(Context& context, const Problem& problem, const Inputs& inputs, void* output);

template <class PoolingNode>
struct PoolingKernel {
  using Node = PoolingNode;

  PoolingKernel(const Node& /*node*/, const Inputs& /*constants*/, std::unique_ptr<Context>) {}

  template <class Problem>
  void Run(Context& context, const Problem& problem, const Inputs& inputs, void* output) const {
    Pool(context, problem, inputs, output);
  }
};

}  // namespace ortdeform::cuda
