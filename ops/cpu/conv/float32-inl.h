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
  using Value = float;
  using Word = float;
  static constexpr int64_t kValuesPerWord = 1;

  static PackedWeights Pack(Context& context, Allocator& memory, const ConvLayer& layer,
                            const float* weights) {
    const Blocks blocks(layer, kValuesPerWord);
    const int64_t taps = layer.taps();
    PackedWeights packed{SlabsFor(layer, layer.group_inputs()),
                         Allocate<float>(memory, blocks.words())};
    ParallelFor(context, blocks.count, [&](int64_t index) HWY_ATTR {
      const int64_t group = index / blocks.per_group;
      const Blocks::Block block = blocks.At(group, index % blocks.per_group);
      const int64_t width = block.padded_channels;
      float* target = packed.values.get() + block.first_weight;
      if (block.channels < width) std::fill_n(target, blocks.depth * width, 0.0f);
      const float* source = weights + block.first_channel * blocks.depth;
      for (auto [slab, end] = SlabsOf(packed.slabs, layer, group); slab != end; ++slab) {
        for (int64_t channel = 0; channel < slab->channels; ++channel, source += taps) {
          Transpose(source, blocks.depth, block.channels, taps, target + channel * width,
                    slab->channels * width);
        }
        target += taps * slab->channels * width;
      }
    });
    return packed;
  }

  static void CopyRow(const SlabRow& row, float* framed) {
    Transpose(row.values, row.stride, row.channels, row.pixels, framed, row.channels);
  }

  explicit Float32Arithmetic(const PackedWeights& packed) : packed_(packed) {}

  const float* weights() const { return packed_.values.get(); }

  static void Sample(const SlabPlane<float>& plane, const Samples& tap, int64_t pixels,
                     float* panel) {
    WithVectorsFor(plane.channels, [&](auto d, auto vectors) HWY_ATTR {
      SampleBy<decltype(vectors)::value>(d, plane, tap, pixels, panel);
    });
  }

  static constexpr auto Start = LoadBias;
  static constexpr auto Store = StoreTile;

 private:
  template <size_t kVectors, class D>
  static HWY_NOINLINE void SampleBy(D d, const SlabPlane<float> plane, const Samples& tap,
                                    int64_t pixels, float* HWY_RESTRICT panel) {
    for (int64_t i = 0; i < pixels; ++i, panel += kPanelStride) {
      hn::Vec<D> sample[kVectors];
      Blend(d, plane, tap, i, sample);
      for (size_t v = 0; v < kVectors; ++v) hn::StoreU(sample[v], d, panel + v * hn::Lanes(d));
    }
  }

  const PackedWeights& packed_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
