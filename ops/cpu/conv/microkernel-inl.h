// The innermost matrix product: a panel of samples times a block of packed weights.
#if defined(ORTDEFORM_CPU_CONV_MICROKERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_MICROKERNEL_INL_H
#undef ORTDEFORM_CPU_CONV_MICROKERNEL_INL_H
#else
#define ORTDEFORM_CPU_CONV_MICROKERNEL_INL_H
#endif

#include <hwy/cache_control.h>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// 6 pixels by 4 vectors of output channels take 24 of 32 registers for sums, and 6 by 2 take 12 of
// 16. The rest hold one row of weights and one broadcast sample.
inline constexpr int kMicroPixels = 6;
inline constexpr int kBlockVectors = HWY_REGISTERS / 8;
inline constexpr int64_t kBlockChannels = kBlockVectors * kLanes;

// A word is one float, or four 8-bit values in an int32_t.
//
// Words per pixel in a panel. The weights for that many, in one block, stay in the L1 cache.
inline constexpr int64_t kPanelDepth = 128;
// The slack takes a blend's overrun, and keeps a microkernel's rows in different cache sets.
inline constexpr int64_t kPanelStride = kPanelDepth + 16;

using Words = hn::ScalableTag<int32_t>;

// x86 multiplies unsigned bytes by signed ones, and Arm signed by signed.
using SampleByte = std::conditional_t<HWY_ARCH_X86, uint8_t, int8_t>;
// Without VNNI, x86 adds two products in 16 bits. With 7-bit weights, that cannot saturate.
inline constexpr bool kAddsPairsIn16Bits = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;
inline constexpr int kLargestWeight = kAddsPairsIn16Bits ? 63 : 127;

HWY_INLINE hn::Vec<Full> Accumulate(hn::Vec<Full> samples, hn::Vec<Full> weights,
                                    hn::Vec<Full> sums) {
  return hn::MulAdd(samples, weights, sums);
}

HWY_INLINE hn::Vec<Words> Accumulate(hn::Vec<Words> samples, hn::Vec<Words> weights,
                                     hn::Vec<Words> sums) {
  const auto factors = hn::BitCast(hn::ScalableTag<int8_t>(), weights);
  if constexpr (kAddsPairsIn16Bits) {
    const hn::ScalableTag<int16_t> d;
    const auto bytes = hn::BitCast(hn::ScalableTag<uint8_t>(), samples);
    const auto pairs = hn::SatWidenMulPairwiseAdd(d, bytes, factors);
    return hn::Add(sums, hn::WidenMulPairwiseAdd(Words(), pairs, hn::Set(d, 1)));
  } else {
    const auto bytes = hn::BitCast(hn::ScalableTag<SampleByte>(), samples);
    return hn::SumOfMulQuadAccumulate(Words(), bytes, factors, sums);
  }
}

// sums = start + panel * weights, for one block of output channels.
template <class Word>
struct BlockProduct {
  const Word* panel;    // [pixel][kPanelStride], of which `depth` columns are used.
  const Word* weights;  // [depth][vectors * kLanes]
  int64_t depth;
  const Word* start;  // [pixel][start_stride]: earlier sums, or with stride 0 the bias.
  int64_t start_stride;
  Word* sums;  // [pixel][vectors * kLanes]
};

// The product for kPixels pixels from `first`. It prefetches `depth` cache lines from `upcoming`.
template <int kPixels, int kVectors, class Word>
HWY_INLINE void Microkernel(const BlockProduct<Word>& product, int64_t first,
                            const Word* upcoming) {
  constexpr int64_t kWidth = kVectors * kLanes;
  using D = hn::ScalableTag<Word>;
  const D d;
  hn::Vec<D> sums[kPixels][kVectors];
  HWY_UNROLL(12)
  for (int p = 0; p < kPixels; ++p) {
    const Word* start = product.start + (first + p) * product.start_stride;
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) sums[p][v] = hn::Load(d, start + v * kLanes);
  }
  const Word* panel = product.panel + first * kPanelStride;
  const Word* weights = product.weights;
  for (const Word* end = panel + product.depth; panel != end; ++panel, weights += kWidth) {
    hwy::Prefetch(upcoming);
    upcoming += kLanes;
    hn::Vec<D> row[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) row[v] = hn::Load(d, weights + v * kLanes);
    HWY_UNROLL(12)
    for (int p = 0; p < kPixels; ++p) {
      const auto sample = hn::Set(d, panel[p * kPanelStride]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) sums[p][v] = Accumulate(sample, row[v], sums[p][v]);
    }
  }
  Word* const out = product.sums + first * kWidth;
  HWY_UNROLL(12)
  for (int p = 0; p < kPixels; ++p) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) hn::Store(sums[p][v], d, out + p * kWidth + v * kLanes);
  }
}

template <int kVectors, class Word>
HWY_NOINLINE void MultiplyVectors(const BlockProduct<Word>& product, int64_t pixels,
                                  const Word* upcoming, UpcomingRows rows) {
  // A narrow block takes twice the pixels, or its few sums would wait on one another.
  constexpr int kPixels = (2 * kVectors <= kBlockVectors ? 2 : 1) * kMicroPixels;
  const int64_t rows_per_call = CeilDiv(rows.count * kPixels, pixels);
  int64_t first = 0;
  for (int64_t call = 0; first + kPixels <= pixels; first += kPixels, ++call) {
    const int64_t ahead = std::min<int64_t>(call, kVectors - 1) * product.depth * kLanes;
    rows.Prefetch(rows_per_call);
    Microkernel<kPixels, kVectors>(product, first, upcoming + ahead);
  }
  if (kPixels > kMicroPixels && first < pixels) {
    Microkernel<kMicroPixels, kVectors>(product, first, upcoming);
  }
}

// `pixels` is a multiple of kMicroPixels, and `vectors` is at most kVectors.
template <int kVectors = kBlockVectors, class Word>
HWY_INLINE void MultiplyBlock(const BlockProduct<Word>& product, int64_t pixels, int64_t vectors,
                              const Word* upcoming, const UpcomingRows& rows) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return MultiplyBlock<kVectors - 1>(product, pixels, vectors, upcoming, rows);
  }
  MultiplyVectors<kVectors>(product, pixels, upcoming, rows);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
