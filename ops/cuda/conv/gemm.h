// Packing weights for the matrix product, and spreading it over the device.
#pragma once

#include <algorithm>
#include <numeric>
#include <type_traits>

#include "cuda/conv/gemm_kernel.h"

namespace ortdeform::cuda {

template <class T>
struct GemmPackArguments : PackArguments<T> {
  Schedule schedule;
};

template <class T>
__global__ void __launch_bounds__(kThreads) PackGemm(const GemmPackArguments<T> pack) {
  if (GlobalThread() >= pack.chunks) return;
  const ConvLayer& layer = pack.layer;
  Unravel<int64_t> index{GlobalThread()};
  const int32_t column = index.Take(kLineChunks), output = index.Take(layer.group_outputs());
  const int32_t stage = index.Take(pack.schedule.stages);
  const int64_t filter = (index.rest * layer.group_outputs() + output) * layer.group_inputs();

  const Schedule::Round round = pack.schedule.RoundOf(stage);
  const Schedule::Source source = pack.schedule.SourceOf(round, stage, column);
  Unravel<int32_t> slot{round.first_slot + source.slot};
  const int32_t tap = slot.Take(layer.taps());
  const auto inputs =
      pack.segments.template ChannelsOf<T>(slot.rest * pack.segments.chunks + source.chunk);
  float values[kChunkValues<T>] = {};
  ORTDEFORM_UNROLL
  for (int i = 0; i < kChunkValues<T>; ++i) {
    if (source.exists && i < inputs.count) {
      values[i] = float(pack.weights[(filter + inputs.first + i) * layer.taps() + tap]);
    }
  }
  pack.packed[GlobalThread()] = ToChunk<T>(values);
}

// Adds in a fixed order, where atomics would give a different result in each run.
template <class T>
__global__ void __launch_bounds__(kThreads) AddSplits(const GemmArguments<T> gemm) {
  const ConvProblem& problem = gemm.conv.problem;
  const int64_t index = GlobalThread(), count = problem.out_elements();
  if (index >= count) return;
  float sum = 0.0f;
  for (int32_t split = 0; split < gemm.splits; ++split) {
    sum += gemm.partial_sums[split * count + index];
  }
  gemm.conv.output.Store(index, index / problem.out_pixels() % problem.layer.out_channels, sum);
}

template <class T>
class GemmConv {
 public:
  // A segment lies within one group and one offset group.
  static Segments SegmentsOf(const ConvLayer& layer) {
    return Segments::Of<T>(layer.in_channels,
                           std::gcd(layer.group_inputs(), layer.offset_group_inputs()));
  }

  static int64_t PackedChunks(const ConvLayer& layer) {
    return layer.out_channels * Schedule(layer, SegmentsOf(layer)).stages * kLineChunks;
  }

  static void Pack(const Context& context, const PackArguments<T>& pack) {
    Launch(PackGemm<T>, context, CeilDiv(pack.chunks, kThreads), 0,
           GemmPackArguments<T>{pack, Schedule(pack.layer, pack.segments)});
  }

  static void Run(Context& context, const ConvArguments<T>& conv) {
    const DeviceTraits device = TraitsOf(context.device);
    if constexpr (std::is_same_v<T, Half>) {
      RunTiles<Math::kFloat16>(context, device, conv);
    } else if (context.allows_tf32 && device.has_tf32) {
      RunTiles<Math::kTf32>(context, device, conv);
    } else {
      RunTiles<Math::kFloat32>(context, device, conv);
    }
  }

 private:
  // A wide tile samples each pixel fewer times. It gives way to a narrower one if half of it would
  // be empty, if it does not fit, or (the widest only) if it would leave multiprocessors idle.
  template <Math kMath, int kTileChannels = 256>
  static void RunTiles(Context& context, const DeviceTraits& device, const ConvArguments<T>& conv) {
    const ConvProblem& problem = conv.problem;
    constexpr int kSharedBytes = sizeof(GemmMemory<kTileChannels>);
    const int64_t outputs = problem.layer.group_outputs();
    const int64_t blocks = problem.map.batch * CeilDiv(problem.out_pixels(), kTilePixels) *
                           problem.layer.groups * CeilDiv(outputs, kTileChannels);
    const bool fills_device = blocks >= device.multiprocessors;
    if constexpr (kTileChannels > kChannelWarps * kFragmentChannels) {
      if (outputs <= kTileChannels / 2 || kSharedBytes > device.shared_bytes ||
          (kTileChannels > 128 && !fills_device)) {
        return RunTiles<kMath, kTileChannels / 2>(context, device, conv);
      }
    }

    // A small map fills the device by splitting the depth, in parts long enough to overlap.
    constexpr int kMinStages = 3;
    const Schedule schedule(problem.layer, conv.segments);
    const int64_t wanted = fills_device ? 1 : 2 * device.multiprocessors / blocks;
    const auto splits =
        static_cast<int32_t>(std::clamp<int64_t>(schedule.stages / kMinStages, 1, wanted));
    Buffer<float> partial_sums;
    if (splits > 1) partial_sums = Allocate<float>(context, splits * problem.out_elements());

    const GemmArguments<T> gemm{conv, schedule, splits, partial_sums.get()};
    Launch(ConvolveGemm<T, kMath, kTileChannels>, context, blocks * splits, kSharedBytes, gemm);
    if (splits > 1)
      Launch(AddSplits<T>, context, CeilDiv(problem.out_elements(), kThreads), 0, gemm);
  }
};

}  // namespace ortdeform::cuda
