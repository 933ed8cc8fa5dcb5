// The operators that run on a CUDA device.
#pragma once

#include "core/operator.h"
#include "cuda/deform_conv.h"
#include "cuda/pooling.h"
#include "cuda/sample_sums.h"

namespace ortdeform::cuda {

// Calls `visit` with a TypeTag for each.
template <class Visit>
void ForEachOperator(Visit visit) {
  visit(TypeTag<Operator<ConvKernel>>{});
  visit(TypeTag<Operator<PoolingKernel<DeformRoIPool>>>{});
  visit(TypeTag<Operator<PoolingKernel<DeformPSRoIPool>>>{});
  visit(TypeTag<Operator<SampleSumsKernel<DeformAttention>>>{});
  visit(TypeTag<Operator<SampleSumsKernel<DeformConvV3>>>{});
}

}  // namespace ortdeform::cuda
