// A plain 3 x 3 convolution in int16 with 16 products for four outputs, instead of 36: Lavin and
// Gray's F(2 x 2, 3 x 3).
//
// A patch of 4 x 4 input pixels makes 16 terms, each a sum of four of them. Each term has a 1 x 1
// layer of its own, whose result is added to or taken from some of the patch's 2 x 2 outputs.
#if defined(ORTDEFORM_CPU_CONV_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_WINOGRAD_INL_H
#undef ORTDEFORM_CPU_CONV_WINOGRAD_INL_H
#else
#define ORTDEFORM_CPU_CONV_WINOGRAD_INL_H
#endif

#include "cpu/conv/int16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

inline constexpr int64_t kTerms = 16;

// Along one axis, a term is pixel `first` plus `sign` times pixel `second`.
inline constexpr struct {
  int32_t first, second;
  float sign, weights[3], outputs[2];
} kAxisTerms[] = {{0, 2, -1, {1, 0, 0}, {1, 0}},
                  {1, 2, 1, {0.5f, 0.5f, 0.5f}, {1, 1}},
                  {2, 1, -1, {0.5f, -0.5f, 0.5f}, {1, -1}},
                  {1, 3, -1, {0, 0, 1}, {0, -1}}};

// Wider layers have small maps, on which reading more weights would cost what the products save.
inline bool SuitsWinograd(const ConvLayer& layer, bool is_deformable) {
  const auto suits = [](const ConvAxis& a) {
    return a.kernel == 3 && a.stride == 1 && a.dilation == 1;
  };
  return !is_deformable && suits(layer.y) && suits(layer.x) && layer.groups == 1 &&
         layer.in_channels >= 64 && layer.in_channels * layer.out_channels <= 256 * 256;
}

// One group for each term.
inline ConvLayer TermsLayer(const ConvLayer& layer) {
  constexpr ConvAxis kPoint{1, 1, 1, 0, 0};
  return {kPoint, kPoint, kTerms * layer.in_channels, kTerms * layer.out_channels, kTerms, 1};
}

inline Int16Weights PackWinograd(Context& context, Allocator& memory, const Filters& filters) {
  const int64_t count = filters.layer.in_channels * filters.layer.out_channels;
  std::vector<float> terms(kTerms * count);
  ParallelFor(context, kTerms, [&](int64_t term) HWY_ATTR {
    const float *down = kAxisTerms[term / 4].weights, *across = kAxisTerms[term % 4].weights;
    for (int tap = 0; tap < 9; ++tap) {
      const float share = down[tap / 3] * across[tap % 3];
      for (int64_t i = 0; share != 0 && i < count; ++i) {
        terms[term * count + i] += share * filters.values[9 * i + tap];
      }
    }
  });
  Int16Weights packed =
      PackInt16(context, memory, {TermsLayer(filters.layer), terms.data(), false, false});
  packed.slabs.resize(packed.slabs.size() / kTerms);  // The first term's are the input's.
  return packed;
}

// One slab's values of one term, for each patch of a tile.
struct Term {
  Copies corners[4];
  float sign_down, sign_across;
  int64_t channels;

  HWY_INLINE auto Reader(int64_t i) const {
    const std::array rows{corners[0].Row(i), corners[1].Row(i), corners[2].Row(i),
                          corners[3].Row(i)};
    return [rows, down = sign_down, across = sign_across](int64_t c, auto load) HWY_ATTR {
      const Floats first = hn::MulAdd(load(rows[1] + c), Splat(across), load(rows[0] + c));
      const Floats second = hn::MulAdd(load(rows[3] + c), Splat(across), load(rows[2] + c));
      return hn::MulAdd(second, Splat(down), first);
    };
  }
};

template <class Product>
class WinogradConv {
 public:
  static void Run(Context& context, const ConvPass& pass, const Int16Weights& packed) {
    ConvProblem patches = pass.problem;
    for (ConvAxis* axis : {&patches.layer.y, &patches.layer.x}) axis->kernel = 4, axis->stride = 2;
    patches.out_height = CeilDiv(patches.out_height, 2);
    patches.out_width = CeilDiv(patches.out_width, 2);
    const Blocks blocks(TermsLayer(pass.problem.layer), packed.depth);
    const Tiling tiling(pass.images, 2 * patches.out_pixels(), 2 * kMicroPixels, blocks.per_group,
                        context.expected_threads);
    RunWorkers<WinogradConv>(context, tiling.tasks(), pass, patches, packed, tiling, blocks);
  }

  WinogradConv(Context& context, const ConvPass& pass, const ConvProblem& patches,
               const Int16Weights& packed, const Tiling& tiling, const Blocks& blocks)
      : pass_(pass),
        patches_(patches),
        packed_(packed),
        tiling_(tiling),
        blocks_(blocks),
        taps_(context, pass, patches),
        panel_(Allocate<Int16Panel>(context, 1)),
        products_(Allocate<float>(context, kPatches * kBlockChannels)),
        sums_(Allocate<BlockSums>(context, blocks.per_group)) {}

  void Run(int64_t task) {
    const Tile pairs = tiling_.TileOf(task);
    tile_ = {pairs.image, pairs.first_pixel / 2, pairs.pixels / 2};
    std::tie(first_block_, end_block_) = tiling_.PiecesOf(task);
    taps_.MoveTo(tile_);
    std::fill(sums_.get() + first_block_, sums_.get() + end_block_, BlockSums{});
    for (int64_t term = 0; term < kTerms; ++term) {
      for (const Slab& slab : packed_.slabs) AddTerm(term, slab);
    }
    for (int64_t index = first_block_; index < end_block_; ++index) Store(index);
  }

 private:
  // A tile of these makes two rows of kTilePixels.
  static constexpr int64_t kPatches = kTilePixels / 2;

  struct alignas(kAlignment) BlockSums {
    float rows[2][kTilePixels][kBlockChannels];
  };

  void AddTerm(int64_t term, const Slab& slab) {
    const auto &down = kAxisTerms[term / 4], &across = kAxisTerms[term % 4];
    const auto at = [&](int32_t row, int32_t column) { return taps_.At(slab, 4 * row + column); };
    const Term values{{at(down.first, across.first), at(down.first, across.second),
                       at(down.second, across.first), at(down.second, across.second)},
                      down.sign,
                      across.sign,
                      slab.channels};
    const float* gains =
        &packed_.gains[term * pass_.problem.layer.in_channels + slab.first_channel];
    const SealedPanel<int32_t> panel =
        panel_[0].Seal(&values, 1, tile_.pixels, gains, slab.channels);

    const auto weights_of = [&](int64_t of_term, int64_t index, int64_t word) {
      const Blocks::Block block = blocks_.At(of_term % kTerms, index);
      return packed_.values.get() + block.first_weight + word * block.padded_channels;
    };
    const int64_t word = slab.first_channel / 2;
    const bool is_last_slab = &slab == &packed_.slabs.back();
    // A patch's first two columns are all that the next tile adds.
    UpcomingRows input = term % 4 < 2 ? taps_.Reads(slab, term, true) : UpcomingRows{};
    for (int64_t index = first_block_; index < end_block_; ++index) {
      alignas(kAlignment) static constexpr float kZeros[kBlockChannels] = {};
      const Blocks::Block block = blocks_.At(term, index);
      const int32_t* next_weights = index + 1 < end_block_ ? weights_of(term, index + 1, word)
                                    : is_last_slab
                                        ? weights_of(term + 1, first_block_, 0)
                                        : weights_of(term, first_block_, word + panel.depth);
      const BlockProduct<Product> product{panel, weights_of(term, index, word), kZeros, 0,
                                          products_.get()};
      MultiplyBlock(product, RoundUp(tile_.pixels, kMicroPixels), block.padded_channels / kLanes,
                    next_weights, {input.Take(CeilDiv(input.count, end_block_ - index))});
      for (int output = 0; output < 4; ++output) {
        const float sign = down.outputs[output / 2] * across.outputs[output % 2];
        if (sign != 0) AddProducts(block, sign, sums_[index].rows[output / 2][output % 2]);
      }
    }
  }

  HWY_NOINLINE void AddProducts(const Blocks::Block& block, float sign,
                                float* HWY_RESTRICT sums) const {
    const Full d;
    alignas(kAlignment) float steps[kBlockChannels] = {};
    for (int64_t c = 0; c < block.channels; ++c)
      steps[c] = sign * packed_.steps[block.first_channel + c];
    const float* products = products_.get();
    const int64_t width = block.padded_channels;
    for (int64_t i = tile_.pixels; i > 0; --i, products += width, sums += 2 * kBlockChannels) {
      HWY_UNROLL(4)
      for (int64_t c = 0; c < kBlockChannels; c += kLanes) {
        if (c == width) break;
        hn::Store(
            hn::MulAdd(hn::Load(d, products + c), hn::Load(d, steps + c), hn::Load(d, sums + c)), d,
            sums + c);
      }
    }
  }

  void Store(int64_t index) {
    const Blocks::Block block = blocks_.At(0, index);
    const OutputChannels channels{block.first_channel, block.channels};
    Scaling scaling;
    std::fill_n(scaling.steps, kBlockChannels, 1.0f);
    LoadBias(pass_.output, channels, kBlockChannels, scaling.bias);
    const int64_t height = pass_.problem.out_height, width = pass_.problem.out_width;
    for (int64_t done = 0, count; done < tile_.pixels; done += count) {
      const int64_t row = (tile_.first_pixel + done) / patches_.out_width;
      const int64_t column = (tile_.first_pixel + done) % patches_.out_width;
      count = std::min(tile_.pixels - done, patches_.out_width - column);
      for (int64_t y = 2 * row; y < std::min(2 * row + 2, height); ++y) {
        const Tile run{tile_.image, y * width + 2 * column,
                       std::min(2 * count, width - 2 * column)};
        StoreTile(pass_.output, run, {sums_[index].rows[y % 2][2 * done], kBlockChannels}, channels,
                  &scaling);
      }
    }
  }

  const ConvPass& pass_;
  const ConvProblem& patches_;
  const Int16Weights& packed_;
  const Tiling& tiling_;
  const Blocks& blocks_;
  PlainTaps taps_;
  Buffer<Int16Panel> panel_;
  Buffer<float> products_;
  Buffer<BlockSums> sums_;
  Tile tile_{};  // Of patches.
  int64_t first_block_ = 0, end_block_ = 0;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
