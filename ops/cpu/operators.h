// The operators that run on the CPU.
#pragma once

#include "core/operator.h"
#include "cpu/deform_conv.h"
#include "cpu/float16.h"
#include "cpu/pooling.h"
#include "cpu/sample_sums.h"

namespace ortdeform::cpu {

// Calls `visit` with a TypeTag for each.
template <class Visit>
void ForEachOperator(Visit visit) {
  visit(TypeTag<Operator<InFloat32<ConvKernel>>>{});
  visit(TypeTag<Operator<InFloat32<PoolingKernel<DeformRoIPool>>>>{});
  visit(TypeTag<Operator<InFloat32<PoolingKernel<DeformPSRoIPool>>>>{});
  visit(TypeTag<Operator<InFloat32<SampleSumsKernel<DeformAttention>>>>{});
  visit(TypeTag<Operator<InFloat32<SampleSumsKernel<DeformConvV3>>>>{});
  visit(TypeTag<Operator<InFloat32<FusedKernel<FusedDeformConv>>>>{});
  visit(TypeTag<Operator<InFloat32<FusedKernel<FusedConv>>>>{});
  visit(TypeTag<Operator<InFloat32<FusedKernel<Linear>>>>{});
  visit(TypeTag<Operator<InFloat32<RoiAlignKernel>>>{});
}

}  // namespace ortdeform::cpu
