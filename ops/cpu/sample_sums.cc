// Sums are made a batch at a time: list their points, find each one's neighbours, and add those up
// in registers. The first two steps leave the last no test and no address to compute. X is read in
// place: neither a copy for each head nor prefetching was any faster.
#include "cpu/sample_sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/sample_sums.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/sampler/point_batch-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

template <class Points>
void SumAll(Context& context, const SampleSums& sums, const Points& points, const float* x,
            float* output) {
  constexpr int64_t kBatchPoints = 512;
  const uint8_t* const flags = points.Padding(0);  // A single picture mostly has none set.
  const bool is_padded = flags && std::any_of(flags, flags + sums.batch * sums.pixels,
                                              [](uint8_t set) { return set; });
  const int64_t image_sums = sums.queries * sums.heads;
  const int64_t batch_sums = CeilDiv(kBatchPoints, sums.points);
  const int64_t batches = CeilDiv(image_sums, batch_sums);
  RunTasks(context, sums.batch * batches, [&] {
    return
        [&, batch = std::make_shared<PointBatch>(context, sums, batch_sums)](int64_t task) HWY_ATTR {
          const int64_t image = task / batches, index = task % batches * batch_sums;
          const Sum first{image, index / sums.heads, index % sums.heads};
          batch->List(points, first, std::min(batch_sums, image_sums - index));
          batch->Locate(x + image * sums.pixels * sums.pixel_channels(),
                        is_padded ? points.Padding(image) : nullptr);
          batch->AddUp(output + sums.IndexOf(first) * sums.channels);
        };
  });
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortdeform::cpu {

void SumSamples(Context& context, Isa isa, const SampleSums& sums,
                const DeformAttention::Points<float>& points, const float* x, float* output) {
  ORTDEFORM_FOR_ISA(isa, SumAll<DeformAttention::Points<float>>)(context, sums, points, x, output);
}

void SumSamples(Context& context, Isa isa, const SampleSums& sums,
                const DeformConvV3::Points<float>& points, const float* x, float* output) {
  ORTDEFORM_FOR_ISA(isa, SumAll<DeformConvV3::Points<float>>)(context, sums, points, x, output);
}

}  // namespace ortdeform::cpu
#endif
