// Packing weights for the matrix product, and spreading it over the device.
#pragma once

#include <algorithm>
#include <numeric>
#include <type_traits>

#include "cuda/conv/tiles.h"

namespace ortdeform::cuda {

template <class T>
struct GemmPackArguments : PackArguments<T> {
  Schedule schedule;
};

// Chunks past the schedule's own are a second copy, rounded to TF32.
template <class T>
__global__ void __launch_bounds__(kThreads) PackGemm(const GemmPackArguments<T> pack) {
  if (GlobalThread() >= pack.chunks) return;
  const ConvLayer& layer = pack.layer;
  const Schedule& schedule = pack.schedule;
  Unravel<int64_t> index{GlobalThread()};
  const int32_t place = index.Take(kLineChunks), row = index.Take(schedule.outputs);
  const int32_t column = index.Take(schedule.stages) * kLineChunks + Swizzled(row, place);
  const int32_t group = index.Take(schedule.groups);

  const Schedule::Source source = schedule.SourceOf(group, schedule.PieceOf(column));
  const auto inputs = pack.segments.template ChannelsOf<T>(source.slab * pack.segments.slab_chunks +
                                                           schedule.ChunkOf(column));
  const int64_t output = int64_t{group} * schedule.outputs + row, width = layer.group_inputs();
  const int64_t input = inputs.first - output / layer.group_outputs() * width;
  const bool exists = source.exists && input >= 0 && input < width;
  float values[kChunkValues<T>] = {};
  ORTDEFORM_UNROLL
  for (int i = 0; i < kChunkValues<T>; ++i) {
    if (exists && i < inputs.count) {
      values[i] = float(pack.weights[(output * width + input + i) * layer.taps() + source.tap]);
    }
  }
  const Chunk chunk = ToChunk<T>(values);
  pack.packed[GlobalThread()] = index.rest == 0 ? chunk : RoundToTf32(chunk);
}

// Adds in a fixed order, where atomics would give a different result in each run.
template <class T>
__global__ void __launch_bounds__(kThreads) AddSplits(const GemmArguments<T> gemm) {
  const ConvProblem& problem = gemm.conv.problem;
  const int64_t index = GlobalThread(), count = problem.out_elements();
  if (index >= count) return;
  float sum = 0.0f;
  for (int32_t split = 0; split < gemm.splits.value(); ++split) {
    sum += gemm.partial_sums[split * count + index];
  }
  gemm.conv.output.Store(index, index / problem.out_pixels() % problem.layer.out_channels, sum);
}

template <class T>
class GemmConv {
 public:
  // A segment lies within one group, or bundle, and one offset group.
  static Segments SegmentsOf(const ConvLayer& layer) {
    const int64_t width = layer.group_inputs() * GroupsToABundle<T>(layer);
    return Segments::Of<T>(layer.in_channels, std::gcd(width, layer.offset_group_inputs()))
        .InSlabs();
  }

  // Only a run knows whether it may use TF32, so float32 weights are packed in both forms.
  static Buffer<std::byte> Pack(Context& context, const PackArguments<T>& pack) {
    const Schedule schedule = ScheduleOf(pack.layer);
    constexpr int kSpareChunks = kMostTileChannels * kLineChunks;  // For a ragged tile to read.
    const int forms = std::is_same_v<T, float> && TraitsOf(context.device).has_tf32 ? 2 : 1;
    return PackWith(PackGemm<T>, context, forms * schedule.all_chunks() + kSpareChunks,
                    GemmPackArguments<T>{pack, schedule});
  }

  static void Run(Context& context, ConvArguments<T> conv) {
    const DeviceTraits device = TraitsOf(context.device);
    const Schedule schedule = ScheduleOf(conv.problem.layer);
    if constexpr (std::is_same_v<T, Half>) {
      RunWith<Math::kFloat16>(context, device, conv, schedule);
    } else if (context.allows_tf32 && device.has_tf32) {
      conv.weights += schedule.all_chunks();
      RunWith<Math::kTf32>(context, device, conv, schedule);
    } else {
      RunWith<Math::kFloat32>(context, device, conv, schedule);
    }
  }

  static Schedule ScheduleOf(const ConvLayer& layer) {
    return {layer, SegmentsOf(layer), GroupsToABundle<T>(layer)};
  }

 private:
  template <Math kMath>
  static void RunWith(Context& context, const DeviceTraits& device, const ConvArguments<T>& conv,
                      const Schedule& schedule) {
    const TileChoice<T, kMath> choice{device, schedule, conv.all_pixels()};
    const Tiling tiling = context.forced_tiling ? *context.forced_tiling
                          : context.trial       ? choice.ForTrial(context.trial)
                                                : choice.Best().tiling;
    bool has_run = false;
    ForEachTile<T, kMath>(schedule, [&](auto tile) {
      using Tile = decltype(tile);
      if (Tile::kPixels != tiling.pixels || Tile::kChannels != tiling.channels) return;
      ExpectWithin("the tile's shared memory", sizeof(GemmMemory<T, Tile>), 1, device.shared_bytes);
      ExpectWithin("the number of splits", tiling.splits, 1, schedule.stages);
      RunTiles<kMath, Tile>(context, conv, schedule, tiling.splits);
      has_run = true;
    });
    if (!has_run) Refuse("the layer has no tile of ", tiling.pixels, " by ", tiling.channels);
  }

  template <Math kMath, class Tile>
  static void RunTiles(Context& context, const ConvArguments<T>& conv, const Schedule& schedule,
                       int32_t splits) {
    const int64_t elements = conv.problem.out_elements();
    Buffer<float> partial_sums;
    if (splits > 1) partial_sums = Allocate<float>(context, splits * elements);
    const int64_t channel_tiles = CeilDiv(schedule.outputs, Tile::kChannels);
    const int64_t tiles = Tile::CountFor(schedule, conv.all_pixels());
    const GemmArguments<T> gemm{conv,
                                schedule,
                                Divisor(channel_tiles),
                                Divisor(splits),
                                Divisor(schedule.groups),
                                partial_sums.get()};
    Launch(ConvolveGemm<T, kMath, Tile>, context, tiles * splits, sizeof(GemmMemory<T, Tile>),
           gemm);
    if (splits > 1) Launch(AddSplits<T>, context, CeilDiv(elements, kThreads), 0, gemm);
  }
};

}  // namespace ortdeform::cuda
