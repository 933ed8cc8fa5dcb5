// Depthwise and narrow groups, which would leave most of a matrix product's lanes empty.
//
// Here several groups lie side by side in one vector, and an output pixel's sums stay in registers
// across all taps. With n channels to a group, turn t of n rotates each group's samples by t, so
// that every output channel meets each of its inputs once. A group with r times as many outputs as
// inputs takes r passes.
#if defined(ORTDEFORM_CPU_CONV_DIRECT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_DIRECT_INL_H
#undef ORTDEFORM_CPU_CONV_DIRECT_INL_H
#else
#define ORTDEFORM_CPU_CONV_DIRECT_INL_H
#endif

#include "cpu/conv/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

class DirectConv {
 public:
  static bool Suits(const ConvLayer& layer) {
    const int64_t width = layer.group_inputs();
    return layer.groups > 1 && layer.group_outputs() < kLanes &&
           layer.group_outputs() % width == 0 && kLanes % width == 0 &&
           layer.offset_group_inputs() % width == 0;
  }

  // [slab][pass][tap][turn][channel]. A vector that overruns its slab reads the next row's weights,
  // in lanes that are never stored.
  static PackedWeights Pack(Allocator& memory, const ConvLayer& layer, const float* weights) {
    const int64_t width = layer.group_inputs(), taps = layer.taps();
    const int64_t count = layer.out_channels * width * taps;
    PackedWeights packed{SlabsFor(layer, layer.in_channels), width * taps,
                         Allocate<float>(memory, count + kLanes)};
    float* next = packed.values.get();
    for (const Slab& slab : packed.slabs) {
      for (int64_t pass = 0; pass < Passes(layer); ++pass) {
        const OutputChannels outputs = OutputsOf(layer, slab, pass);
        for (int64_t row = 0; row < taps * width; ++row) {
          const int64_t tap = row / width, turn = row % width;
          for (int64_t i = 0; i < slab.channels; ++i) {
            *next++ = weights[(outputs[i] * width + (i + turn) % width) * taps + tap];
          }
        }
      }
    }
    std::fill_n(next, kLanes, 0.0f);
    return packed;
  }

  static void Run(Context& context, const ConvPass& pass, const PackedWeights& weights) {
    const Tiling tiling(pass.images, pass.problem.out_pixels(), kLanes, pass.slabs.size(),
                        context.expected_threads);
    RunWorkers<DirectConv>(context, tiling.tasks(), pass, weights, tiling);
  }

  DirectConv(Context& context, const ConvPass& pass, const PackedWeights& weights,
             const Tiling& tiling)
      : pass_(pass),
        weights_(weights),
        tiling_(tiling),
        taps_(context, pass),
        sums_(Allocate<float>(context, kTilePixels * kSlabChannels)) {}

  void Run(int64_t task) {
    const ConvLayer& layer = pass_.problem.layer;
    const int64_t channel_weights = layer.group_outputs() * layer.taps();
    const Tile tile = tiling_.TileOf(task);
    taps_.MoveTo(tile);
    const auto [first, end] = tiling_.PiecesOf(task);
    for (int64_t index = first; index < end; ++index) {
      const Slab& slab = pass_.slabs[index];
      const float* weights = weights_.values.get() + slab.first_channel * channel_weights;
      for (int64_t pass = 0; pass < Passes(layer); ++pass) {
        const OutputChannels outputs = OutputsOf(layer, slab, pass);
        WithVectorsFor(slab.channels, [&](auto d, auto vectors) HWY_ATTR {
          SumSlab<decltype(vectors)::value>(d, tile, slab, weights, outputs);
        });
        StoreTile(pass_.output, tile, {sums_.get(), kSlabChannels}, outputs);
        weights += slab.channels * layer.group_inputs() * layer.taps();
      }
    }
  }

 private:
  static int64_t Passes(const ConvLayer& layer) { return layer.out_channels / layer.in_channels; }

  static OutputChannels OutputsOf(const ConvLayer& layer, const Slab& slab, int64_t pass) {
    const int64_t width = layer.group_inputs();
    return {slab.first_channel * Passes(layer) + pass * width, slab.channels, width,
            layer.group_outputs()};
  }

  template <size_t kVectors, class D>
  HWY_NOINLINE void SumSlab(D d, const Tile& tile, const Slab& slab, const float* slab_weights,
                            const OutputChannels& outputs) {
    const int64_t width = pass_.problem.layer.group_inputs(), taps = pass_.problem.layer.taps();
    const Samples* samples = taps_.For(slab);
    const auto plane = pass_.framed->PlaneOf<float>(tile.image, slab);
    const auto rotation = RotationWithin(d, static_cast<int32_t>(width));
    alignas(kAlignment) float bias[kSlabChannels];
    LoadBias(pass_.output, outputs, kSlabChannels, bias);

    constexpr size_t kStep = hn::MaxLanes(D());
    TileTaps::Upcoming upcoming = taps_.After(slab);
    for (int64_t i = 0; i < tile.pixels; ++i) {
      upcoming.PrefetchTap();
      hn::Vec<D> sums[kVectors], sample[kVectors];
      for (size_t v = 0; v < kVectors; ++v) sums[v] = hn::Load(d, bias + v * kStep);
      const float* weights = slab_weights;
      for (int64_t tap = 0; tap < taps; ++tap) {
        Blend(d, plane, samples[tap], i, sample);
        for (int64_t turn = 1;; ++turn) {
          for (size_t v = 0; v < kVectors; ++v) {
            sums[v] = hn::MulAdd(sample[v], hn::LoadU(d, weights + v * kStep), sums[v]);
          }
          weights += plane.channels;
          if (turn == width) break;
          for (auto& vector : sample) vector = hn::TableLookupLanes(vector, rotation);
        }
      }
      for (size_t v = 0; v < kVectors; ++v) {
        hn::Store(sums[v], d, sums_.get() + i * kSlabChannels + v * kStep);
      }
    }
  }

  // Each lane takes the next lane of its group of `width`, a power of two.
  template <class D>
  static auto RotationWithin(D d, int32_t width) {
    const hn::RebindToSigned<D> ints;
    const auto lane = hn::Iota(ints, 0), within = hn::Set(ints, width - 1);
    const auto next = hn::Add(lane, hn::Set(ints, 1));
    return hn::IndicesFromVec(d, hn::BitwiseIfThenElse(within, next, lane));
  }

  const ConvPass& pass_;
  const PackedWeights& weights_;
  const Tiling& tiling_;
  TileTaps taps_;
  Buffer<float> sums_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
