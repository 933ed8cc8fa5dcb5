// The innermost matrix product: a panel of samples times a block of packed weights.
#if defined(ORTDEFORM_CPU_CONV_MICROKERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_MICROKERNEL_INL_H
#undef ORTDEFORM_CPU_CONV_MICROKERNEL_INL_H
#else
#define ORTDEFORM_CPU_CONV_MICROKERNEL_INL_H
#endif

#include <hwy/cache_control.h>

#include <array>

#include "cpu/conv/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// 6 pixels by 4 vectors of output channels take 24 of 32 registers for sums, and 6 by 2 take 12 of
// 16. The rest hold one row of weights and one broadcast sample.
inline constexpr int kMicroPixels = 6;
inline constexpr int kBlockVectors = HWY_REGISTERS / 8;
inline constexpr int64_t kBlockChannels = kBlockVectors * kLanes;

// Words per pixel in a panel. The weights for that many, in one block, stay in the L1 cache.
inline constexpr int64_t kPanelDepth = 128;
// The slack takes a blend's overrun, and keeps a microkernel's rows in different cache sets.
inline constexpr int64_t kPanelStride = kPanelDepth + 16;

template <class Word>
struct SealedPanel {
  const Word* words;  // [pixel][kPanelStride], of which `depth` columns are used.
  int64_t depth;
  const float* steps = nullptr;  // For each pixel, where integer words add to float sums.
};

// sums = start + panel * weights, for one block of output channels.
template <class Product>
struct BlockProduct {
  using Word = typename Product::Word;
  using Sum = typename Product::Sum;

  SealedPanel<Word> panel;
  const Word* weights;  // [depth][vectors * kLanes]
  const Sum* start;     // [pixel][start_stride]: earlier sums, or with stride 0 the bias.
  int64_t start_stride;
  Sum* sums;  // [pixel][vectors * kLanes]
};

// The input, the output and the residual, to prefetch while a block is multiplied.
using UpcomingTensors = std::array<UpcomingRows, 3>;

// The product for kPixels pixels from `first`. It prefetches `depth` cache lines from `upcoming`.
template <int kPixels, int kVectors, class Product, class Word>
HWY_INLINE void Microkernel(const BlockProduct<Product> product, int64_t first,
                            const Word* upcoming) {
  constexpr int64_t kWidth = kVectors * kLanes;
  constexpr bool kHasSteps = !std::is_same_v<Word, typename Product::Sum>;
  using D = hn::ScalableTag<Word>;
  const D d;
  const hn::ScalableTag<typename Product::Sum> d_sum;
  const auto start = [&](int p, int v) HWY_ATTR {
    return hn::Load(d_sum, product.start + (first + p) * product.start_stride + v * kLanes);
  };
  hn::Vec<D> sums[kPixels][kVectors];
  HWY_UNROLL(12)
  for (int p = 0; p < kPixels; ++p) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      sums[p][v] = kHasSteps ? hn::Zero(d) : hn::BitCast(d, start(p, v));
    }
  }
  const Word* panel = product.panel.words + first * kPanelStride;
  const Word* weights = product.weights;
  for (const Word* end = panel + product.panel.depth; panel != end; ++panel, weights += kWidth) {
    hwy::Prefetch(upcoming);
    upcoming += kLanes;
    hn::Vec<D> row[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) row[v] = hn::Load(d, weights + v * kLanes);
    HWY_UNROLL(12)
    for (int p = 0; p < kPixels; ++p) {
      const auto sample = hn::Set(d, panel[p * kPanelStride]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        sums[p][v] = Product::Accumulate(sample, row[v], sums[p][v]);
      }
    }
  }
  HWY_UNROLL(12)
  for (int p = 0; p < kPixels; ++p) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      auto* const out = product.sums + (first + p) * kWidth + v * kLanes;
      if constexpr (kHasSteps) {
        const auto step = hn::Set(d_sum, product.panel.steps[first + p]);
        hn::Store(hn::MulAdd(hn::ConvertTo(d_sum, sums[p][v]), step, start(p, v)), d_sum, out);
      } else {
        hn::Store(sums[p][v], d, out);
      }
    }
  }
}

template <int kVectors, class Product, class Word>
HWY_NOINLINE void MultiplyVectors(const BlockProduct<Product>& product, int64_t pixels,
                                  const Word* next_weights, UpcomingTensors tensors) {
  // A narrow block takes twice the pixels, or its few sums would wait on one another.
  constexpr int kPixels = (2 * kVectors <= kBlockVectors ? 2 : 1) * kMicroPixels;
  int64_t rows_per_call[std::tuple_size_v<UpcomingTensors>];
  for (size_t i = 0; i < tensors.size(); ++i) {
    rows_per_call[i] = CeilDiv(tensors[i].count * kPixels, pixels);
  }
  int64_t first = 0;
  for (int64_t call = 0; first + kPixels <= pixels; first += kPixels, ++call) {
    const int64_t ahead = std::min<int64_t>(call, kVectors - 1) * product.panel.depth * kLanes;
    for (size_t i = 0; i < tensors.size(); ++i) tensors[i].Prefetch(rows_per_call[i]);
    Microkernel<kPixels, kVectors>(product, first, next_weights + ahead);
  }
  if (kPixels > kMicroPixels && first < pixels) {
    Microkernel<kMicroPixels, kVectors>(product, first, next_weights);
  }
}

// `pixels` is a multiple of kMicroPixels, and `vectors` is at most kVectors.
template <int kVectors = kBlockVectors, class Product, class Word>
HWY_INLINE void MultiplyBlock(const BlockProduct<Product>& product, int64_t pixels, int64_t vectors,
                              const Word* next_weights, const UpcomingTensors& tensors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) {
      return MultiplyBlock<kVectors - 1>(product, pixels, vectors, next_weights, tensors);
    }
  }
  MultiplyVectors<kVectors>(product, pixels, next_weights, tensors);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
