// The general convolution, as one implicit matrix product.
//
// A block makes a tile of pixels and output channels. While it multiplies one stage, it copies the
// weights of the next, blends that one's samples into shared memory, and starts to gather those of
// the stage after. The column matrix never reaches global memory.
#pragma once

#include "cuda/conv/tile_sampler.h"

namespace ortdeform::cuda {

template <class T>
struct GemmArguments {
  ConvArguments<T> conv;  // Its weights are [group][stage][output channel][swizzled chunk].
  Schedule schedule;
  // With several splits, each takes some of the stages and leaves its sums in `partial_sums`.
  Divisor channel_tiles, splits, groups;
  float* partial_sums;
};

template <class T, class Tile>
struct GemmMemory {
  Operand<Tile::kChannels> weights[2];
  Operand<Tile::kPixels> samples[2];
  typename TileSampler<T, Tile::kPixels>::Memory sampler;
  int64_t output_indices[Tile::kPixels];  // In the tile's first channel, or -1.
  float bias[Tile::kChannels];
};

template <class T, Math kMath, class Tile, class Product>
class GemmBlock {
 public:
  __device__ explicit GemmBlock(const GemmArguments<T>& arguments)
      : arguments_(arguments), conv_(arguments.conv), schedule_(arguments.schedule) {
    Unravel<uint32_t> block{blockIdx.x};
    first_output_ = block.Take(arguments.channel_tiles) * Tile::kChannels;
    split_ = block.Take(arguments.splits);
    group_ = block.Take(arguments.groups);
    tile_ = block.rest;
    channels_ = Min(Tile::kChannels, schedule_.outputs - first_output_);
  }

  __device__ void Run() {
    auto& memory = Memory();
    const int32_t first_stage = FirstStageOf(split_),
                  steps = FirstStageOf(split_ + 1) - first_stage;
    const OutputPixel pixel = conv_.template PixelOf<Tile::kPixels>(tile_, Sampler::Item());
    Sampler sampler(conv_, schedule_, memory.sampler, pixel, group_, first_stage);

    // Each warp copies a run of its own, which keeps the distances short enough for an instruction.
    constexpr int kWarpChunks = Tile::kChannels * kLineChunks / kWarps;
    const int own_chunk = Warp() * kWarpChunks + Lane();
    const Chunk* weights =
        conv_.weights + first_output_ * kLineChunks + own_chunk +
        (int64_t{group_} * schedule_.stages + first_stage) * schedule_.stage_chunks();
    // Rows past the layer's channels get whatever follows: their sums are never stored.
    const auto start_weights = [&](int32_t step) {
      CopyAsync<kWarpChunks, kWarpLanes>(memory.weights[step & 1].chunks + own_chunk, weights);
      weights += schedule_.stage_chunks();
    };
    const auto finish_operands = [&](int32_t step) {
      sampler.template Finish<kMath>(memory.samples[step & 1]);
      if (step + 1 < steps) sampler.Start(step + 1);
      WaitForCopies();
    };

    start_weights(0);
    PrepareToStore(pixel);
    sampler.Start(0);
    finish_operands(0);
    for (int32_t step = 0; step < steps; ++step) {
      __syncthreads();
      if (step + 1 < steps) start_weights(step + 1);
      product_.Add(memory.samples[step & 1], memory.weights[step & 1], OwnColumns());
      // The last time this is idle, but with no branch before it, it overlaps the product.
      finish_operands(step + 1);
    }
    StoreSums();
  }

 private:
  using Sampler = TileSampler<T, Tile::kPixels>;

  static __device__ GemmMemory<T, Tile>& Memory() { return SharedMemory<GemmMemory<T, Tile>>(); }

  // The first splits take a stage more than the others.
  __device__ int32_t FirstStageOf(int32_t split) const {
    Unravel<int32_t> stages{schedule_.stages};
    const int32_t spare = stages.Take(arguments_.splits);
    return split * stages.rest + Min(split, spare);
  }

  __device__ Columns OwnColumns() const {
    if (!Tile::kIsBundle) return {};
    const int count = schedule_.bundled_groups == 2 ? kLineChunks / 2 : kLineChunks / 4;
    return {Warp() % kChannelWarps * (kLineChunks / kChannelWarps) & -count, count};
  }

  __device__ void PrepareToStore(const OutputPixel& pixel) const {
    const int32_t first_channel = group_ * schedule_.outputs + first_output_;
    if (Lane() < Tile::kPixels / kWarps) {
      Memory().output_indices[Sampler::Item()] =
          pixel.exists ? conv_.output.Index(pixel.image, first_channel, pixel.index) : -1;
    }
    if (static_cast<int>(threadIdx.x) < channels_) {
      Memory().bias[threadIdx.x] = conv_.output.BiasOf(first_channel + threadIdx.x);
    }
  }

  __device__ void StoreSums() const {
    if (arguments_.partial_sums) {
      Store(arguments_.partial_sums + split_ * conv_.problem.out_elements(),
            [](float sum, int) { return sum; });
    } else {
      Store(conv_.output.values, [&](float sum, int channel) {
        return conv_.output.Finish(sum, Memory().bias[channel]);
      });
    }
  }

  template <class Value, class Finish>
  __device__ void Store(Value* target, Finish finish) const {
    int64_t indices[Product::kThreadPixels];
    ORTDEFORM_UNROLL
    for (int p = 0; p < Product::kThreadPixels; ++p) {
      indices[p] = Memory().output_indices[product_.PixelOf(p)];
    }
    ORTDEFORM_UNROLL
    for (int c = 0; c < Product::kThreadChannels; ++c) {
      const int channel = product_.ChannelOf(c);
      ORTDEFORM_UNROLL
      for (int p = 0; p < Product::kThreadPixels; ++p) {
        const Value value = finish(product_.Sum(p, c), channel);
        if (channel < channels_ && indices[p] >= 0) {
          target[indices[p] + channel * conv_.output.pixels] = value;
        }
      }
    }
  }

  const GemmArguments<T>& arguments_;
  const ConvArguments<T>& conv_;
  const Schedule& schedule_;
  int32_t first_output_, split_, group_, tile_, channels_;
  Product product_;
};

template <class T, Math kMath, class Tile>
__global__ void __launch_bounds__(kThreads, Tile::kBlocks)
    ConvolveGemm(const __grid_constant__ GemmArguments<T> arguments) {
  constexpr int kPixels = Tile::kPixels, kChannels = Tile::kChannels;
  if constexpr (!FitsSharedMemory(sizeof(GemmMemory<T, Tile>))) {
    return;
  } else if constexpr (kMath == Math::kFloat32) {
    GemmBlock<T, kMath, Tile, ExactProduct<kPixels, kChannels>>(arguments).Run();
  } else {
    GemmBlock<T, kMath, Tile, WarpProduct<T, kPixels, kChannels>>(arguments).Run();
  }
}

}  // namespace ortdeform::cuda
