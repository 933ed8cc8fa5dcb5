// The general convolution: a matrix product whose left side is sampled as it is needed.
//
// For one tile and one group, samples are blended into a small panel, slab by slab and tap by tap.
// Whenever the panel is full, it is multiplied into the sums of all the group's output channels.
// The whole column matrix never exists. An Arithmetic, in float32 or in int8, says what the panel
// holds, and how the sums start and end.
#if defined(ORTDEFORM_CPU_CONV_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_GEMM_INL_H
#undef ORTDEFORM_CPU_CONV_GEMM_INL_H
#else
#define ORTDEFORM_CPU_CONV_GEMM_INL_H
#endif

#include <utility>

#include "cpu/conv/microkernel-inl.h"
#include "cpu/conv/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

static_assert(kTilePixels % kMicroPixels == 0 && kSlabChannels <= kPanelDepth);

// How the output channels divide into blocks, and where each block's weights lie. A block's are
// [slab][tap][word][output channel], in the order in which panels are filled.
struct Blocks {
  int64_t group_outputs, padded_outputs, per_group, count, depth;

  Blocks(const ConvLayer& layer, int64_t values_per_word)
      : group_outputs(layer.group_outputs()),
        padded_outputs(RoundUp(group_outputs, kLanes)),
        per_group(CeilDiv(group_outputs, kBlockChannels)),
        count(layer.groups * per_group),
        depth(layer.group_inputs() / values_per_word * layer.taps()) {}

  int64_t words() const { return count / per_group * padded_outputs * depth; }

  struct Block {
    int64_t first_channel, channels, padded_channels, first_weight;
  };

  Block At(int64_t group, int64_t index) const {
    const int64_t first = index * kBlockChannels;
    const int64_t channels = std::min(kBlockChannels, group_outputs - first);
    return {group * group_outputs + first, channels, RoundUp(channels, kLanes),
            (group * padded_outputs + first) * depth};
  }
};

// The slabs of one group, as [first, end).
inline std::pair<const Slab*, const Slab*> SlabsOf(const std::vector<Slab>& slabs,
                                                   const ConvLayer& layer, int64_t group) {
  const auto from = [&](int64_t channel) {
    return std::partition_point(slabs.data(), slabs.data() + slabs.size(),
                                [=](const Slab& slab) { return slab.first_channel < channel; });
  };
  return {from(group * layer.group_inputs()), from((group + 1) * layer.group_inputs())};
}

template <class Arithmetic>
class GemmConv {
 public:
  using Word = typename Arithmetic::Word;

  static void Run(Context& context, const ConvPass& pass, const Arithmetic& arithmetic) {
    const Blocks blocks(pass.problem.layer, Arithmetic::kValuesPerWord);
    const Tiling tiling(pass.images, pass.problem.out_pixels(), kMicroPixels, blocks.count,
                        context.expected_threads);
    RunWorkers<GemmConv>(context, tiling.tasks(), pass, arithmetic, tiling, blocks);
  }

  GemmConv(Context& context, const ConvPass& pass, const Arithmetic& arithmetic,
           const Tiling& tiling, const Blocks& blocks)
      : pass_(pass),
        arithmetic_(arithmetic),
        tiling_(tiling),
        blocks_(blocks),
        taps_(context, pass),
        panel_(Allocate<Word>(context, kTilePixels * kPanelStride)),
        sums_(Allocate<Word>(context, kTilePixels * blocks.padded_outputs)) {}

  void Run(int64_t task) {
    tile_ = tiling_.TileOf(task);
    taps_.MoveTo(tile_);
    padded_pixels_ = RoundUp(tile_.pixels, kMicroPixels);
    std::fill(panel_.get() + tile_.pixels * kPanelStride,
              panel_.get() + padded_pixels_ * kPanelStride, Word{});

    const auto [first, end] = tiling_.PiecesOf(task);
    for (int64_t group = first / blocks_.per_group; group * blocks_.per_group < end; ++group) {
      const int64_t before = group * blocks_.per_group;
      RunGroup(
          {group, std::max<int64_t>(first - before, 0), std::min(end - before, blocks_.per_group)});
    }
  }

 private:
  struct BlockRange {
    int64_t group, first, end;
  };

  void RunGroup(const BlockRange& range) {
    const ConvLayer& layer = pass_.problem.layer;
    int64_t done = 0, filled = 0;
    for (auto [slab, end] = SlabsOf(pass_.slabs, layer, range.group); slab != end; ++slab) {
      const Samples* samples = taps_.For(*slab);
      const auto plane = pass_.framed.PlaneOf<typename Arithmetic::Value>(tile_.image, *slab);
      const int64_t words = slab->channels / Arithmetic::kValuesPerWord;
      TileTaps::Upcoming upcoming = taps_.After(*slab);
      for (int32_t tap = 0; tap < layer.taps(); ++tap) {
        upcoming.PrefetchTap();
        if (filled + words > kPanelDepth) {
          MultiplyPanel(range, done, filled);
          done += std::exchange(filled, 0);
        }
        // Junk past the slab's words is overwritten by the next tap, or lies past the depth.
        arithmetic_.Sample(plane, samples[tap], tile_.pixels, panel_.get() + filled);
        filled += words;
      }
    }
    MultiplyPanel(range, done, filled);
  }

  // The panel holds `depth` words of each pixel, which follow the `done` already multiplied.
  void MultiplyPanel(const BlockRange& range, int64_t done, int64_t depth) {
    const auto weights_of = [&](const Blocks::Block& block, int64_t row) {
      return arithmetic_.weights() + block.first_weight + row * block.padded_channels;
    };
    const bool is_first = done == 0, is_last = done + depth == blocks_.depth;
    for (int64_t index = range.first; index < range.end; ++index) {
      const Blocks::Block block = blocks_.At(range.group, index);
      const int64_t width = block.padded_channels;
      // A group that fits one panel is stored at once, so its blocks can share the same sums.
      Word* sums = sums_.get() + (is_first && is_last ? 0 : index * kBlockChannels * kTilePixels);
      const OutputChannels channels{block.first_channel, block.channels};
      alignas(kAlignment) Word start[kBlockChannels];
      if (is_first) arithmetic_.Start(pass_.output, channels, width, start);
      const BlockProduct<Word> product{panel_.get(),
                                       weights_of(block, done),
                                       depth,
                                       is_first ? start : sums,
                                       is_first ? 0 : width,
                                       sums};
      const Word* upcoming = index + 1 < range.end
                                 ? weights_of(blocks_.At(range.group, index + 1), done)
                                 : weights_of(blocks_.At(range.group, range.first), done + depth);
      const UpcomingRows output{pass_.output.At(tile_, block.first_channel), pass_.output.pixels,
                                is_last ? block.channels : 0, tile_.pixels};
      MultiplyBlock(product, padded_pixels_, width / kLanes, upcoming, output);
      if (is_last) arithmetic_.Store(pass_.output, tile_, sums, width, channels);
    }
  }

  const ConvPass& pass_;
  const Arithmetic& arithmetic_;
  const Tiling& tiling_;
  const Blocks& blocks_;
  TileTaps taps_;
  Buffer<Word> panel_, sums_;
  Tile tile_{};
  int64_t padded_pixels_ = 0;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
