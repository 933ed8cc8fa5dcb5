// Adding a residual whose shape is not that of the sums, as ONNX's Add would.
#pragma once

#include "core/fused_layers.h"
#include "cpu/context.h"

namespace ortdeform::cpu {

// `sums` has the output's layout, and the problem's `sums_shape`.
void AddBroadcast(Context& context, const LayerProblem& problem, const float* sums,
                  const float* residual, float* output);

}  // namespace ortdeform::cpu
