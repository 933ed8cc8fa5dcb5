// The order of the matrix product: its output channels in blocks, and its depth in panels. Packing
// and sampling both follow it.
#if defined(ORTDEFORM_CPU_CONV_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_BLOCKS_INL_H
#undef ORTDEFORM_CPU_CONV_BLOCKS_INL_H
#else
#define ORTDEFORM_CPU_CONV_BLOCKS_INL_H
#endif

#include <utility>

#include "cpu/conv/microkernel-inl.h"
#include "cpu/deform_conv.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// How the output channels divide into blocks, and where each block's weights lie. A block's are
// [word][output channel], for `depth` words in the order in which panels are filled.
struct Blocks {
  int64_t group_outputs, padded_outputs, per_group, count, depth;

  Blocks(const ConvLayer& layer, int64_t words_deep)
      : group_outputs(layer.group_outputs()),
        padded_outputs(RoundUp(group_outputs, kLanes)),
        per_group(CeilDiv(group_outputs, kBlockChannels)),
        count(layer.groups * per_group),
        depth(words_deep) {}

  int64_t words() const { return count / per_group * padded_outputs * depth; }

  struct Block {
    int64_t group, first_channel, channels, padded_channels, first_weight;
  };

  Block At(int64_t group, int64_t index) const {
    const int64_t first = index * kBlockChannels;
    const int64_t channels = std::min(kBlockChannels, group_outputs - first);
    return {group, group * group_outputs + first, channels, RoundUp(channels, kLanes),
            (group * padded_outputs + first) * depth};
  }
  Block At(int64_t index) const { return At(index / per_group, index % per_group); }
};

// The slabs of one group, as [first, end).
using GroupSlabs = std::pair<const Slab*, const Slab*>;

inline GroupSlabs SlabsOf(const std::vector<Slab>& slabs, const ConvLayer& layer, int64_t group) {
  const auto from = [&](int64_t channel) {
    return std::partition_point(slabs.data(), slabs.data() + slabs.size(),
                                [=](const Slab& slab) { return slab.first_channel < channel; });
  };
  return {from(group * layer.group_inputs()), from((group + 1) * layer.group_inputs())};
}

// Goes slab by slab and tap by tap, calling add(slab, tap, values in the panel so far). When the
// next would not fit, it calls flush(values, that slab, that tap), and at the end with no slab.
template <class Add, class Flush>
HWY_INLINE void WalkPanels(GroupSlabs slabs, int32_t taps, int64_t capacity, const Add& add,
                           const Flush& flush) {
  int64_t filled = 0;
  for (const Slab* slab = slabs.first; slab != slabs.second; ++slab) {
    for (int32_t tap = 0; tap < taps; ++tap) {
      if (filled + slab->channels > capacity) flush(std::exchange(filled, 0), slab, tap);
      add(*slab, tap, filled);
      filled += slab->channels;
    }
  }
  flush(filled, nullptr, 0);
}

// Writes a block's weights as [slab][tap][channel][output channel], padded with zeros.
inline void GatherBlock(const Filters& filters, const std::vector<Slab>& slabs,
                        const Blocks::Block& block, float* target) {
  const ConvLayer& layer = filters.layer;
  const int64_t taps = layer.taps(), depth = filters.depth(), width = block.padded_channels;
  if (block.channels < width) std::fill_n(target, depth * width, 0.0f);
  if (filters.has_outputs_last) {
    const float* source = filters.values + block.first_channel;
    return CopyRows(source, layer.out_channels, depth, block.channels, target, width);
  }
  const float* source = filters.values + block.first_channel * depth;
  if (taps == 1) return Transpose(source, depth, block.channels, depth, target, width);
  for (auto [slab, end] = SlabsOf(slabs, layer, block.group); slab != end; ++slab) {
    for (int64_t channel = 0; channel < slab->channels; ++channel, source += taps) {
      Transpose(source, depth, block.channels, taps, target + channel * width,
                slab->channels * width);
    }
    target += taps * slab->channels * width;
  }
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
