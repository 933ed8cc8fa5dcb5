// The general convolution: a matrix product whose left side is sampled as it is needed.
//
// For one tile and one group, samples go into a small panel, slab by slab and tap by tap. Whenever
// the panel is full, it is multiplied into the sums of all the group's output channels. The whole
// column matrix never exists. Taps, deformed or plain, say where the samples come from. An
// Arithmetic, in float32, int16 or int8, says what the panel holds, and how the sums start and end.
#if defined(ORTDEFORM_CPU_CONV_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_GEMM_INL_H
#undef ORTDEFORM_CPU_CONV_GEMM_INL_H
#else
#define ORTDEFORM_CPU_CONV_GEMM_INL_H
#endif

#include "cpu/conv/blocks-inl.h"
#include "cpu/conv/plain_taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

static_assert(kTilePixels % kMicroPixels == 0 && kBlockChannels <= kSlabChannels);

template <class Word>
struct alignas(kAlignment) WordPanel {
  Word words[kTilePixels][kPanelStride];

  // A microkernel takes whole runs of pixels.
  void ClearPast(int64_t pixels) {
    for (int64_t i = pixels; i % kMicroPixels; ++i) std::fill_n(words[i], kPanelStride, Word{});
  }
};

template <class Arithmetic, class Taps>
class GemmConv {
 public:
  static void Run(Context& context, const ConvPass& pass, const Arithmetic& arithmetic) {
    const Blocks blocks(pass.problem.layer, arithmetic.packed().depth);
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
        panel_(Allocate<Panel>(context, 1)),
        sums_(Allocate<Sum>(context, kTilePixels * blocks.padded_outputs)) {}

  void Run(int64_t task) {
    tile_ = tiling_.TileOf(task);
    taps_.MoveTo(tile_);
    const auto [first, end] = tiling_.PiecesOf(task);
    for (int64_t group = first / blocks_.per_group; group * blocks_.per_group < end; ++group) {
      const int64_t before = group * blocks_.per_group;
      RunGroup(
          {group, std::max<int64_t>(first - before, 0), std::min(end - before, blocks_.per_group)});
    }
  }

 private:
  using Panel = typename Arithmetic::Panel;
  using Product = typename Arithmetic::Product;
  using Sum = typename Product::Sum;

  struct BlockRange {
    int64_t group, first, end;
  };

  void RunGroup(const BlockRange& range) {
    const ConvLayer& layer = pass_.problem.layer;
    const GroupSlabs slabs = SlabsOf(pass_.slabs, layer, range.group);
    int64_t words_done = 0, values_done = range.group * layer.group_inputs() * layer.taps();
    WalkPanels(
        slabs, layer.taps(), kPanelDepth * Arithmetic::kValuesPerWord,
        [&](const Slab& slab, int32_t tap, int64_t filled) HWY_ATTR {
          arithmetic_.Sample(taps_.At(slab, tap), tile_.pixels, panel_[0], filled);
        },
        [&](int64_t values, const Slab* next, int32_t tap) HWY_ATTR {
          const auto panel = arithmetic_.Seal(panel_[0], tile_.pixels, values_done, values);
          const UpcomingRows input = taps_.Reads(next ? *next : *slabs.first, tap, !next);
          MultiplyPanel(range, panel, words_done, !next, input);
          words_done += panel.depth, values_done += values;
        });
  }

  // The panel's words follow the `done` already multiplied.
  void MultiplyPanel(const BlockRange& range, const SealedPanel<typename Product::Word>& panel,
                     int64_t done, bool is_last, UpcomingRows input) {
    const auto weights_of = [&](int64_t index, int64_t row) {
      const Blocks::Block block = blocks_.At(range.group, index);
      return arithmetic_.packed().values.get() + block.first_weight + row * block.padded_channels;
    };
    const Output& output = pass_.output;
    const bool is_first = done == 0;
    for (int64_t index = range.first; index < range.end; ++index) {
      const Blocks::Block block = blocks_.At(range.group, index);
      const int64_t width = block.padded_channels;
      // A group that fits one panel is stored at once, so its blocks can share the same sums.
      Sum* sums = sums_.get() + (is_first && is_last ? 0 : index * kBlockChannels * kTilePixels);
      const OutputChannels channels{block.first_channel, block.channels};
      alignas(kAlignment) Sum start[kBlockChannels];
      if (is_first) arithmetic_.Start(output, channels, width, start);
      const BlockProduct<Product> product{panel, weights_of(index, done), is_first ? start : sums,
                                          is_first ? 0 : width, sums};
      const auto* next_weights = index + 1 < range.end ? weights_of(index + 1, done)
                                 : is_last ? weights_of(range.first, 0)
                                           : weights_of(range.first, done + panel.depth);
      UpcomingTensors upcoming{input.Take(CeilDiv(input.count, range.end - index))};
      if (is_last) {
        upcoming[1] = output.result.RowsOf(tile_, channels);
        upcoming[2] = output.residual.RowsOf(tile_, channels);
      }
      MultiplyBlock(product, RoundUp(tile_.pixels, kMicroPixels), width / kLanes, next_weights,
                    upcoming);
      if (is_last) arithmetic_.Store(output, tile_, {sums, width}, channels);
    }
  }

  const ConvPass& pass_;
  const Arithmetic& arithmetic_;
  const Tiling& tiling_;
  const Blocks& blocks_;
  Taps taps_;
  Buffer<Panel> panel_;
  Buffer<Sum> sums_;
  Tile tile_{};
};

// For an arithmetic that samples floats.
template <class Arithmetic>
void RunGemm(Context& context, const ConvPass& pass, const Arithmetic& arithmetic) {
  pass.tensors.offset ? GemmConv<Arithmetic, DeformedTaps<float>>::Run(context, pass, arithmetic)
                      : GemmConv<Arithmetic, PlainTaps>::Run(context, pass, arithmetic);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
