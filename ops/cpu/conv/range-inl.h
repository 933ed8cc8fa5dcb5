// What a run of floats spans, for choosing how to quantise it.
#if defined(ORTDEFORM_CPU_CONV_RANGE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_RANGE_INL_H
#undef ORTDEFORM_CPU_CONV_RANGE_INL_H
#else
#define ORTDEFORM_CPU_CONV_RANGE_INL_H
#endif

#include <vector>

#include "cpu/conv/quantization.h"
#include "cpu/conv/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// With `are_logits`, that of their sigmoids.
inline Range RangeOf(const float* values, int64_t count, bool are_logits = false) {
  const Full d;
  auto low = hn::Zero(d), high = low, magnitudes = low, nonzeros = low;
  const auto add = [&](hn::Vec<Full> value) HWY_ATTR {
    low = hn::Min(low, value), high = hn::Max(high, value);
    magnitudes = hn::Add(magnitudes, hn::Abs(value));
    nonzeros = hn::MaskedAddOr(nonzeros, hn::Ne(value, hn::Zero(d)), nonzeros, hn::Set(d, 1.0f));
  };
  const auto meant = [=](hn::Vec<Full> value) HWY_ATTR {
    return are_logits ? Sigmoid(value) : value;
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) add(meant(hn::LoadU(d, values + i)));
  add(hn::IfThenElseZero(hn::FirstN(d, count - i), meant(hn::LoadN(d, values + i, count - i))));
  return {hn::ReduceMin(d, low), hn::ReduceMax(d, high), hn::ReduceSum(d, magnitudes),
          hn::ReduceSum(d, nonzeros)};
}

// The pieces are the same for any number of threads, and so is the result.
inline Range RangeOf(Context& context, const float* values, int64_t count,
                     bool are_logits = false) {
  constexpr int64_t kPiece = 1 << 15;
  std::vector<Range> pieces(CeilDiv(count, kPiece));
  ParallelFor(context, pieces.size(), [&](int64_t i) HWY_ATTR {
    pieces[i] = RangeOf(values + i * kPiece, std::min(kPiece, count - i * kPiece), are_logits);
  });
  return std::accumulate(pieces.begin(), pieces.end(), Range{}, Merge);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
