#include "cuda/sample_sums.h"

#include "cuda/block.h"

namespace ortdeform::cuda {
namespace {

template <class T, class Points>
struct SumArguments {
  SampleSums sums;
  Points points;
  const T* x;
  T* output;
};

template <class T, int kCount>
__device__ void AddPixel(float (&totals)[kCount], float weight, const T* channels) {
  if constexpr (kCount == 1) {
    totals[0] = fmaf(weight, float(*channels), totals[0]);
  } else {
    AddScaled<T>(totals, weight, LoadReadOnly(reinterpret_cast<const Chunk*>(channels)));
  }
}

// Adds to `totals` the samples of the channels at `x`, and returns what they are to be divided by.
template <class T, class Points, int kCount>
__device__ float AddSamples(const SampleSums& sums, const Points& points, Sum sum, const T* x,
                            float (&totals)[kCount]) {
  const T* weights = points.Weights(sum);
  const uint8_t* const padding = points.Padding(sum.image);
  float largest = -INFINITY, divisor = 0.0f;
  for (int32_t k = 0; sums.softmax && k < sums.points; ++k) {
    largest = fmaxf(largest, float(weights[k]));
  }
  points.ForEach(sum, [&](Level level, float y, float x_place) {
    float weight = float(*weights++);
    if (sums.softmax) divisor += weight = expf(weight - largest);
    const Neighbourhood found = NeighbourhoodOf(level, y, x_place, weight);
    ORTDEFORM_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const int32_t pixel = found.pixels[corner];
      if (pixel == Neighbourhood::kOffMap || (padding && padding[pixel])) continue;
      AddPixel(totals, found.weights[corner], x + pixel * sums.pixel_channels());
    }
  });
  return sums.softmax ? divisor : 1.0f;
}

// A thread makes kCount channels of one sum, so neighbouring lanes read one pixel in place.
template <class T, class Points, int kCount>
__global__ void __launch_bounds__(kThreads) SumInPlace(const SumArguments<T, Points> arguments) {
  const SampleSums& sums = arguments.sums;
  Unravel<int64_t> index{GlobalThread()};
  const int64_t channel = index.Take(sums.channels / kCount) * kCount;
  const int64_t head = index.Take(sums.heads), query = index.Take(sums.queries);
  const Sum sum{index.rest, query, head};
  if (sum.image >= sums.batch) return;

  const T* x =
      arguments.x + (sum.image * sums.pixels * sums.heads + head) * sums.channels + channel;
  float totals[kCount] = {};
  const float factor =
      arguments.points.AreValid() ? 1 / AddSamples(sums, arguments.points, sum, x, totals) : NAN;
  ORTDEFORM_UNROLL
  for (float& total : totals) total *= factor;
  T* const output = arguments.output + GlobalThread() * kCount;
  if constexpr (kCount == 1) {
    *output = T(totals[0]);
  } else {
    *reinterpret_cast<Chunk*>(output) = ToChunk<T>(totals);
  }
}

bool StartsAChunk(const void* memory) {
  return reinterpret_cast<uintptr_t>(memory) % sizeof(Chunk) == 0;
}

}  // namespace

template <class Node, class Problem>
void SumSamples(Context& context, const Problem& problem, const Inputs& inputs, void* output) {
  UseDevice(context.device);
  WithType(inputs[Node::kX]->type, [&](auto zero) {
    using T = decltype(zero);
    using Points = typename Node::template Points<T>;
    const auto real = [&](size_t input) { return DataOf<T>(inputs[input]); };
    const SumArguments<T, Points> arguments{problem, Points(problem, inputs, real), real(Node::kX),
                                            static_cast<T*>(output)};
    const int64_t outputs = ElementCount(problem.output_shape());
    constexpr int kCount = kChunkValues<T>;
    if (problem.channels % kCount == 0 && StartsAChunk(arguments.x) && StartsAChunk(output)) {
      const int64_t blocks = CeilDiv(outputs / kCount, kThreads);
      return Launch(SumInPlace<T, Points, kCount>, context, blocks, 0, arguments);
    }
    Launch(SumInPlace<T, Points, 1>, context, CeilDiv(outputs, kThreads), 0, arguments);
  });
}

template void SumSamples<DeformAttention>(Context&, const AttentionProblem&, const Inputs&, void*);
template void SumSamples<DeformConvV3>(Context&, const ConvV3Problem&, const Inputs&, void*);

}  // namespace ortdeform::cuda
