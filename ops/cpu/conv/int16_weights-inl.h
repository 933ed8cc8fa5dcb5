// Rounding weights to 16 bits: see docs/operators.md for the arithmetic.
#if defined(ORTDEFORM_CPU_CONV_INT16_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_INT16_WEIGHTS_INL_H
#undef ORTDEFORM_CPU_CONV_INT16_WEIGHTS_INL_H
#else
#define ORTDEFORM_CPU_CONV_INT16_WEIGHTS_INL_H
#endif

#include <cmath>
#include <mutex>

#include "cpu/conv/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

inline constexpr int64_t kPanelValues = 2 * kPanelDepth;

// In one panel, a pixel's samples and a filter's weights have at most these norms, and 8 more once
// they are rounded. The product is under 2^31, and by Cauchy and Schwarz no sum is larger.
inline constexpr float kSampleNorm = 32750, kWeightNorm = 65500;
// Taken out of a pixel's step and put into a filter's, so that float sums are as large as samples.
inline constexpr float kStepShift = 65536;

// Two vectors of values make one of words, so a panel is padded to that.
inline int64_t WordsFor(int64_t values) { return RoundUp(values, 2 * kLanes) / 2; }

// Each word is the two lanes' products with `factor`, rounded. Adding 1.5 * 2^23 does that, and
// leaves the integer in the lowest bits.
HWY_INLINE hn::Vec<Words> RoundToPairs(Floats low, Floats high, Floats factor) {
  const hn::ScalableTag<int16_t> d;
  const auto rounded = [&](Floats values) HWY_ATTR {
    return hn::BitCast(d, hn::MulAdd(values, factor, Splat(12582912)));
  };
  return hn::BitCast(Words(), hn::InterleaveEven(d, rounded(low), rounded(high)));
}

// One block's weights, as [value of the depth][output channel], with each filter's largest at 1.
class UnitBlock {
 public:
  UnitBlock(const Filters& filters, const std::vector<Slab>& slabs, const Blocks::Block& block)
      : depth_(filters.depth()),
        width_(block.padded_channels),
        values_(Allocate<float>(heap_, depth_ * width_)) {
    GatherBlock(filters, slabs, block, values_.get());
    const Full d;
    for (int64_t c = 0; c < width_; c += kLanes) {
      Floats largest = Splat(0), nan_if_any = Splat(0);
      for (int64_t row = 0; row < depth_; ++row) {
        largest = hn::Max(largest, hn::Abs(At(row, c)));
        nan_if_any = hn::MulAdd(At(row, c), Splat(0), nan_if_any);
      }
      largest = hn::Add(largest, nan_if_any);
      hn::Store(largest, d, largest_ + c);
      for (int64_t row = 0; row < depth_; ++row) {
        Set(row, c, hn::MaskedDivOr(Splat(0), hn::Gt(largest, Splat(0)), At(row, c), largest));
      }
    }
  }

  float LargestOfRow(int64_t row) const {
    Floats largest = Splat(0);
    for (int64_t c = 0; c < width_; c += kLanes) largest = hn::Max(largest, hn::Abs(At(row, c)));
    return hn::ReduceMax(Full(), largest);
  }

  // For the filters from `c` on. Returns their steps, which are NaN where a weight is not finite.
  Floats Round(int64_t c, const float* gains, const std::vector<int64_t>& panels, int32_t* words) {
    Floats most_squares = Splat(0);
    int64_t row = 0;
    for (const int64_t values : panels) {
      Floats squares = Splat(0);
      for (const int64_t end = row + values; row < end; ++row) {
        Set(row, c, hn::Div(At(row, c), Splat(gains[row])));
        squares = hn::MulAdd(At(row, c), At(row, c), squares);
      }
      most_squares = hn::Max(most_squares, squares);
    }
    const Floats factor =
        hn::Min(hn::Div(Splat(kWeightNorm), hn::Sqrt(most_squares)), Splat(32767));

    int64_t first = 0;
    for (const int64_t values : panels) {
      const auto at = [&](int64_t i) HWY_ATTR { return i < values ? At(first + i, c) : Splat(0); };
      for (int64_t word = 0; word < WordsFor(values); ++word, words += width_) {
        const int64_t low = word / kLanes * 2 * kLanes + word % kLanes;
        hn::Store(RoundToPairs(at(low), at(low + kLanes), factor), Words(), words + c);
      }
      first += values;
    }
    return hn::Mul(hn::Load(Full(), largest_ + c), hn::Div(Splat(kStepShift), factor));
  }

 private:
  Floats At(int64_t row, int64_t c) const { return hn::Load(Full(), &values_[row * width_ + c]); }
  void Set(int64_t row, int64_t c, Floats value) {
    hn::Store(value, Full(), &values_[row * width_ + c]);
  }

  Heap heap_;  // An arena would keep this memory.
  int64_t depth_, width_;
  Buffer<float> values_;
  alignas(kAlignment) float largest_[kBlockChannels];
};

inline Int16Weights PackInt16(Context& context, Allocator& memory, const Filters& filters) {
  constexpr int64_t kDeformedSlabChannels = 64;  // The same on every instruction set.
  constexpr float kLeastGain = 0x1p-40f;
  const ConvLayer& layer = filters.layer;
  const int64_t depth = filters.depth();
  Int16Weights packed{};
  packed.slabs = SlabsFor(layer, layer.group_inputs(),
                          filters.is_deformable ? kDeformedSlabChannels : kPlainSlabChannels);
  std::vector<std::vector<int64_t>> panels(layer.groups);
  for (int64_t group = 0; group < layer.groups; ++group) {
    int64_t words = 0;
    WalkPanels(
        SlabsOf(packed.slabs, layer, group), layer.taps(), kPanelValues, [](auto...) {},
        [&](int64_t values, auto...) {
          panels[group].push_back(values), words += WordsFor(values);
        });
    packed.depth = std::max(packed.depth, words);
  }
  const Blocks blocks(layer, packed.depth);
  packed.values = Allocate<int32_t>(memory, blocks.words());
  packed.gains.assign(layer.groups * depth, kLeastGain);
  packed.steps.resize(layer.out_channels);

  std::mutex mutex;
  ParallelFor(context, blocks.count, [&](int64_t index) HWY_ATTR {
    const Blocks::Block block = blocks.At(index);
    const UnitBlock unit(filters, packed.slabs, block);
    float* const gains = &packed.gains[block.group * depth];
    const std::lock_guard lock(mutex);
    for (int64_t row = 0; row < depth; ++row) {
      gains[row] = std::max(gains[row], unit.LargestOfRow(row));
    }
  });
  ParallelFor(context, blocks.count, [&](int64_t index) HWY_ATTR {
    const Blocks::Block block = blocks.At(index);
    UnitBlock unit(filters, packed.slabs, block);
    for (int64_t c = 0; c < block.channels; c += kLanes) {
      const Floats steps = unit.Round(c, &packed.gains[block.group * depth], panels[block.group],
                                      &packed.values[block.first_weight]);
      hn::StoreN(steps, Full(), &packed.steps[block.first_channel + c], block.channels - c);
    }
  });
  return packed;
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
