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

// Samples per pixel in a panel. The weights for that many, in one block, stay in the L1 cache.
inline constexpr int64_t kPanelDepth = 128;
// The slack takes a blend's overrun, and keeps a microkernel's rows in different cache sets.
inline constexpr int64_t kPanelStride = kPanelDepth + 16;

// sums = start + panel * weights, for one block of output channels.
struct BlockProduct {
  const float* panel;    // [pixel][kPanelStride], of which `depth` columns are used.
  const float* weights;  // [depth][vectors * kLanes]
  int64_t depth;
  const float* start;  // [pixel][start_stride]: earlier sums, or with stride 0 the bias.
  int64_t start_stride;
  float* sums;  // [pixel][vectors * kLanes]
};

// The product for kPixels pixels from `first`. It prefetches `depth` cache lines from `upcoming`.
template <int kPixels, int kVectors>
HWY_INLINE void Microkernel(const BlockProduct& product, int64_t first, const float* upcoming) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const Full d;
  hn::Vec<Full> sums[kPixels][kVectors];
  HWY_UNROLL(12)
  for (int p = 0; p < kPixels; ++p) {
    const float* start = product.start + (first + p) * product.start_stride;
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) sums[p][v] = hn::Load(d, start + v * kLanes);
  }
  const float* panel = product.panel + first * kPanelStride;
  const float* weights = product.weights;
  for (const float* end = panel + product.depth; panel != end; ++panel, weights += kWidth) {
    hwy::Prefetch(upcoming);
    upcoming += kLanes;
    hn::Vec<Full> row[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) row[v] = hn::Load(d, weights + v * kLanes);
    HWY_UNROLL(12)
    for (int p = 0; p < kPixels; ++p) {
      const auto sample = hn::Set(d, panel[p * kPanelStride]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) sums[p][v] = hn::MulAdd(sample, row[v], sums[p][v]);
    }
  }
  float* const out = product.sums + first * kWidth;
  HWY_UNROLL(12)
  for (int p = 0; p < kPixels; ++p) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) hn::Store(sums[p][v], d, out + p * kWidth + v * kLanes);
  }
}

template <int kVectors>
HWY_NOINLINE void MultiplyVectors(const BlockProduct& product, int64_t pixels,
                                  const float* upcoming, UpcomingRows rows) {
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
template <int kVectors = kBlockVectors>
HWY_INLINE void MultiplyBlock(const BlockProduct& product, int64_t pixels, int64_t vectors,
                              const float* upcoming, const UpcomingRows& rows) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return MultiplyBlock<kVectors - 1>(product, pixels, vectors, upcoming, rows);
  }
  MultiplyVectors<kVectors>(product, pixels, upcoming, rows);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
