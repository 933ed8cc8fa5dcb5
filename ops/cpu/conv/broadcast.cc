#include "cpu/conv/broadcast.h"

#include <algorithm>

namespace ortdeform::cpu {
namespace {

// How far each axis of the output, in its own order, moves within an operand.
Shape StridesOf(const LayerProblem& problem, const Shape& shape, bool is_channels_last) {
  Shape sizes(problem.total_shape.size() - shape.size(), 1), strides(problem.total_shape.size());
  sizes.insert(sizes.end(), shape.begin(), shape.end());
  const auto turn = [&](Shape& axes, bool is_wanted, int by) {
    if (is_wanted && !problem.is_linear) std::rotate(axes.end() - 3, axes.end() - by, axes.end());
  };
  turn(sizes, is_channels_last, 2);
  for (int64_t axis = sizes.size() - 1, stride = 1; axis >= 0; stride *= sizes[axis--]) {
    strides[axis] = sizes[axis] == 1 ? 0 : stride;
  }
  turn(strides, is_channels_last, 1);
  turn(strides, problem.channels_last.y, 2);
  return strides;
}

}  // namespace

void AddBroadcast(Context& context, const LayerProblem& problem, const float* sums,
                  const float* residual, float* output) {
  const Shape shape = problem.output_shape();
  const Shape first = StridesOf(problem, problem.sums_shape, problem.channels_last.y);
  const Shape second = StridesOf(problem, problem.residual_shape, problem.channels_last.residual);
  const int64_t length = shape.back();
  ParallelFor(context, ElementCount(shape) / length, [&](int64_t row) {
    const float *a = sums, *b = residual;
    for (int64_t axis = std::ptrdiff_t(shape.size()) - 2, rest = row; axis >= 0;
         rest /= shape[axis--]) {
      a += rest % shape[axis] * first[axis], b += rest % shape[axis] * second[axis];
    }
    for (int64_t i = 0; i < length; ++i) {
      output[row * length + i] = a[i * first.back()] + b[i * second.back()];
    }
  });
}

}  // namespace ortdeform::cpu
