// What a run of floats spans, for choosing how to quantise it.
#if defined(ORTDEFORM_CPU_CONV_RANGE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_RANGE_INL_H
#undef ORTDEFORM_CPU_CONV_RANGE_INL_H
#else
#define ORTDEFORM_CPU_CONV_RANGE_INL_H
#endif

#include <vector>

#include "cpu/conv/quantization.h"
#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

inline Range RangeOf(const float* values, int64_t count) {
  const Full d;
  auto low = hn::Zero(d), high = low, magnitudes = low, nonzeros = low;
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto value =
        i + kLanes <= count ? hn::LoadU(d, values + i) : hn::LoadN(d, values + i, count - i);
    low = hn::Min(low, value), high = hn::Max(high, value);
    magnitudes = hn::Add(magnitudes, hn::Abs(value));
    nonzeros = hn::MaskedAddOr(nonzeros, hn::Ne(value, hn::Zero(d)), nonzeros, hn::Set(d, 1.0f));
  }
  return {hn::ReduceMin(d, low), hn::ReduceMax(d, high), hn::ReduceSum(d, magnitudes),
          hn::ReduceSum(d, nonzeros)};
}

// With `are_logits`, that of their sigmoids. The pieces, and so the result, are the same for any
// number of threads.
inline Range RangeOf(Context& context, const float* values, int64_t count,
                     bool are_logits = false) {
  constexpr int64_t kPiece = 1 << 15;
  std::vector<Range> pieces(CeilDiv(count, kPiece));
  ParallelFor(context, pieces.size(), [&](int64_t i) HWY_ATTR {
    const int64_t size = std::min(kPiece, count - i * kPiece);
    const Buffer<float> sigmoids = are_logits ? Allocate<float>(context, size) : nullptr;
    const float* piece = values + i * kPiece;
    pieces[i] = RangeOf(sigmoids ? Sigmoids(piece, size, sigmoids.get()) : piece, size);
  });
  return std::accumulate(pieces.begin(), pieces.end(), Range{}, Merge);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
