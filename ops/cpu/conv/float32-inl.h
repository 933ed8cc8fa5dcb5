// The matrix product's arithmetic in float32.
#if defined(ORTDEFORM_CPU_CONV_FLOAT32_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_FLOAT32_INL_H
#undef ORTDEFORM_CPU_CONV_FLOAT32_INL_H
#else
#define ORTDEFORM_CPU_CONV_FLOAT32_INL_H
#endif

#include "cpu/conv/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

class Float32Arithmetic {
 public:
  using Product = FloatProduct;
  using Panel = WordPanel<float>;
  static constexpr int64_t kValuesPerWord = 1;

  static PackedWeights Pack(Context& context, Allocator& memory, const Filters& filters) {
    const ConvLayer& layer = filters.layer;
    const Blocks blocks(layer, filters.depth());
    PackedWeights packed{SlabsFor(layer, layer.group_inputs()), blocks.depth,
                         Allocate<float>(memory, blocks.words())};
    ParallelFor(context, blocks.count, [&](int64_t index) HWY_ATTR {
      const Blocks::Block block = blocks.At(index);
      GatherBlock(filters, packed.slabs, block, packed.values.get() + block.first_weight);
    });
    return packed;
  }

  explicit Float32Arithmetic(const PackedWeights& packed) : packed_(packed) {}

  const PackedWeights& packed() const { return packed_; }

  static void Sample(const Blends<float>& blends, int64_t pixels, Panel& panel, int64_t filled) {
    BlendRows<kPanelStride>(blends, pixels, panel.words[0] + filled);
  }

  static void Sample(const Copies& copies, int64_t pixels, Panel& panel, int64_t filled) {
    for (int64_t i = 0; i < pixels; ++i) {
      CopyRows(copies.Row(i), 0, 1, copies.channels, panel.words[i] + filled, 0);
    }
  }

  static SealedPanel<float> Seal(Panel& panel, int64_t pixels, int64_t /*first*/, int64_t values) {
    panel.ClearPast(pixels);
    return {panel.words[0], values};
  }

  static constexpr auto Start = LoadBias;

  static void Store(const Output& output, const Tile& tile, PixelRows<float> sums,
                    const OutputChannels& channels) {
    StoreTile(output, tile, sums, channels);
  }

 private:
  const PackedWeights& packed_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
