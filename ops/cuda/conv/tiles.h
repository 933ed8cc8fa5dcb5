// The matrix product's tiles, and an estimate of the time that a layer takes with each.
#pragma once

#include <algorithm>

#include "cuda/conv/products.h"
#include "cuda/conv/schedule.h"

namespace ortdeform::cuda {

// kBlocks of them share a multiprocessor's registers, without spilling.
template <int kTilePixels, int kTileChannels, int kTileBlocks, bool kTileIsBundle = false>
struct Tile {
  static constexpr int kPixels = kTilePixels, kChannels = kTileChannels, kBlocks = kTileBlocks;
  static constexpr bool kIsBundle = kTileIsBundle;

  static int64_t CountFor(const Schedule& schedule, int64_t pixels) {
    return CeilDiv(pixels, kPixels) * schedule.groups * CeilDiv(schedule.outputs, kChannels);
  }
};

// Without tensor cores the operands pass through registers, so fewer blocks and sums fit.
template <class T, Math kMath, class Visit>
void ForEachTile(const Schedule& schedule, const Visit& visit) {
  constexpr bool kIsExact = kMath == Math::kFloat32;
  if (schedule.bundled_groups > 1) {
    return visit(Tile<64, kLineChunks * kChunkValues<T>, kIsExact ? 2 : 3, true>());
  }
  visit(Tile<64, 64, kIsExact ? 2 : 3>());
  visit(Tile<64, 128, 2>());
  visit(Tile<64, 256, kIsExact ? 1 : 2>());
  visit(Tile<128, 128, 1>());
  if constexpr (!kIsExact) visit(Tile<128, 256, 1>());
}

// In nanoseconds, estimated for an H100. benchmarks/gpu_sweep.py shows how well they choose.
struct Costs {
  double pixel, channel, sum;   // For each of these in a tile, in each stage.
  double stage_wait;            // Blocks that share a multiprocessor wait at the same time.
  double block_wait, store;     // Once for a block, and for each of its sums.
  double splitting, split_sum;  // Once for a layer, and for each partial sum.
};
inline constexpr Costs kExactCosts{3.4, 1.7, 0.19, 290, 2500, 0.07, 2300, 0.0015};
inline constexpr Costs kTensorCoreCosts{3.4, 1.7, 0.009, 290, 2500, 0.07, 2300, 0.0015};

// The busiest multiprocessor sets the time, so a last wave that is nearly empty counts against a
// tiling.
template <Math kMath, class Tile>
double EstimateNanoseconds(const DeviceTraits& device, int shared_bytes, const Schedule& schedule,
                           int64_t pixels, int splits) {
  const Costs& costs = kMath == Math::kFloat32 ? kExactCosts : kTensorCoreCosts;
  const int64_t blocks = CeilDiv(Tile::CountFor(schedule, pixels) * splits, device.multiprocessors);
  const int64_t waves =
      CeilDiv(blocks, std::min(Tile::kBlocks, device.shared_bytes / shared_bytes));
  const double stages = CeilDiv(schedule.stages, splits), sums = Tile::kPixels * Tile::kChannels;
  const double stage =
      Tile::kPixels * costs.pixel + Tile::kChannels * costs.channel + sums * costs.sum;
  const double partial_sums = 1.0 * splits * pixels * schedule.groups * schedule.outputs;
  return blocks * (stages * stage + sums * costs.store) +
         waves * (stages * costs.stage_wait + costs.block_wait) +
         (splits > 1 ? costs.splitting + partial_sums * costs.split_sum : 0);
}

}  // namespace ortdeform::cuda
