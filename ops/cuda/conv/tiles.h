// The matrix product's tiles, and the choice among them.
#pragma once

#include <algorithm>
#include <vector>

#include "cuda/conv/gemm_kernel.h"

namespace ortdeform::cuda {

inline constexpr int kMostTileChannels = 256;

// kBlocks of them share a multiprocessor's registers, without spilling.
template <int kTilePixels, int kTileChannels, int kTileBlocks, bool kTileIsBundle = false>
struct Tile {
  static constexpr int kPixels = kTilePixels, kChannels = kTileChannels, kBlocks = kTileBlocks;
  static constexpr bool kIsBundle = kTileIsBundle;
  static_assert(kChannels <= kMostTileChannels);

  static int64_t CountFor(const Schedule& schedule, int64_t pixels) {
    return CeilDiv(pixels, kPixels) * schedule.groups * CeilDiv(schedule.outputs, kChannels);
  }
};

// Without tensor cores the operands pass through registers, so fewer blocks and sums fit.
template <class T, Math kMath, class Visit>
void ForEachTile(const Schedule& schedule, const Visit& visit) {
  constexpr bool kIsExact = kMath == Math::kFloat32;
  constexpr int kNarrowBlocks = kMath == Math::kTf32 ? 3 : 2;
  if (schedule.bundled_groups > 1) {
    return visit(Tile<64, kLineChunks * kChunkValues<T>, kNarrowBlocks, true>());
  }
  visit(Tile<64, 64, kNarrowBlocks>());
  visit(Tile<64, 128, 2>());
  visit(Tile<64, 256, 1>());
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
inline constexpr Costs kTensorCoreCosts{3.4, 1.7, 0.027, 290, 2500, 0.07, 2300, 0.0015};

struct Plan {
  Tiling tiling;
  double nanoseconds;
  double wave_efficiency;  // The share of all waves' places that hold a block.
};

template <class T, Math kMath>
struct TileChoice {
  DeviceTraits device;
  Schedule schedule;
  int64_t pixels;

  // The costs are rough, so within their error a plan with full waves goes first.
  Plan Best() const {
    constexpr int kMostSplits = 36;
    constexpr double kFull = 0.8, kError = 1.3;
    const auto rank = [](const Plan& plan) {
      return plan.nanoseconds * (plan.wave_efficiency < kFull ? kError : 1);
    };
    Plan best{{}, INFINITY, 0};
    ForEachThatFits([&](auto tile) {
      for (int splits = 1; splits <= std::min(schedule.stages, kMostSplits); ++splits) {
        const Plan plan = Estimate<decltype(tile)>(splits);
        if (rank(plan) < rank(best)) best = plan;
      }
    });
    return best;
  }

  // Each tile in turn, whole or split.
  Tiling ForTrial(int trial) const {
    std::vector<Tiling> tilings;
    ForEachThatFits([&](auto tile) {
      tilings.push_back({tile.kPixels, tile.kChannels, std::min(1 + trial % 2, schedule.stages)});
    });
    return tilings[trial % tilings.size()];
  }

 private:
  template <class Visit>
  void ForEachThatFits(const Visit& visit) const {
    ForEachTile<T, kMath>(schedule, [&](auto tile) {
      if (int{sizeof(GemmMemory<T, decltype(tile)>)} <= device.shared_bytes) visit(tile);
    });
  }

  // The busiest multiprocessor sets the time.
  template <class Tile>
  Plan Estimate(int splits) const {
    const Costs& costs = kMath == Math::kFloat32 ? kExactCosts : kTensorCoreCosts;
    const int64_t all_blocks = Tile::CountFor(schedule, pixels) * splits;
    const int64_t blocks = CeilDiv(all_blocks, device.multiprocessors);
    const int64_t places =
        std::min(Tile::kBlocks, device.shared_bytes / int{sizeof(GemmMemory<T, Tile>)});
    const int64_t waves = CeilDiv(blocks, places);
    const double stages = CeilDiv(schedule.stages, splits), sums = Tile::kPixels * Tile::kChannels;
    const double stage =
        Tile::kPixels * costs.pixel + Tile::kChannels * costs.channel + sums * costs.sum;
    const double partial_sums = 1.0 * splits * pixels * schedule.groups * schedule.outputs;
    return {{Tile::kPixels, Tile::kChannels, splits},
            blocks * (stages * stage + sums * costs.store) +
                waves * (stages * costs.stage_wait + costs.block_wait) +
                (splits > 1 ? costs.splitting + partial_sums * costs.split_sum : 0),
            1.0 * all_blocks / (waves * places * device.multiprocessors)};
  }
};

}  // namespace ortdeform::cuda
