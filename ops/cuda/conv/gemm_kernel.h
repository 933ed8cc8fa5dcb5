// The general convolution, as one implicit matrix product.
//
// A block makes 64 pixels of up to 256 output channels. In each stage it starts loading the next
// samples and weights, multiplies the last ones meanwhile, and then blends the new samples into
// shared memory. The column matrix never reaches global memory.
#pragma once

#include "cuda/conv/schedule.h"
#include "cuda/conv/taps.h"
#include "cuda/conv/warp_product.h"

namespace ortdeform::cuda {

inline constexpr int kTilePixels = 64;
inline constexpr int kPixelWarps = kTilePixels / kWarpLanes;
inline constexpr int kChannelWarps = kWarps / kPixelWarps;
inline constexpr int kPixelsPerThread = kTilePixels / kBlockItems;

template <class T>
struct GemmArguments {
  ConvArguments<T> conv;  // Its weights are [group][stage][output channel][chunk].
  Schedule schedule;
  // With several splits, each takes some of the stages and leaves its sums in `partial_sums`.
  int32_t splits;
  float* partial_sums;
};

template <int kTileChannels>
struct GemmMemory {
  union {
    struct {
      Operand<kTileChannels> weights[2];
      Operand<kTilePixels> samples[2];
    } operands;
    // The padding spreads a fragment's writes over the banks.
    float results[kWarps][kFragmentChannels][kWarpLanes + 8];
  };

  // Kept here rather than in registers, which the sums and the samples in flight need.
  OutputPixel pixels[kTilePixels];
  int32_t image, group, split, first_channel;

  CornerWeights corner_weights[kMaxRoundSlots][kTilePixels];
  int32_t frame_pixels[kMaxRoundSlots][kTilePixels];
  int32_t first_chunks[kMaxRoundSlots];
};

template <class T, Math kMath, int kTileChannels>
class GemmBlock {
 public:
  __device__ explicit GemmBlock(const GemmArguments<T>& arguments)
      : arguments_(arguments), conv_(arguments.conv), schedule_(arguments.schedule) {
    const ConvLayer& layer = conv_.problem.layer;
    Unravel<uint32_t> block{blockIdx.x};
    const int32_t first_channel =
        block.Take(CeilDiv(schedule_.outputs, kTileChannels)) * kTileChannels;
    const int32_t split = block.Take(arguments.splits), group = block.Take(layer.groups);
    const int32_t tile = block.Take(CeilDiv(conv_.problem.out_pixels(), kTilePixels));
    const int32_t image = block.rest;

    channels_ = Min(kTileChannels, schedule_.outputs - first_channel);
    first_stage_ = int64_t{schedule_.stages} * split / arguments.splits;
    end_stage_ = int64_t{schedule_.stages} * (split + 1) / arguments.splits;
    const int64_t first_row = int64_t{group} * schedule_.stages * schedule_.outputs + first_channel;
    weights_ = conv_.weights + first_row * kLineChunks;
    framed_ = conv_.framed.Image(image);

    auto& memory = Memory();
    if (threadIdx.x < kTilePixels)
      memory.pixels[Item()] = conv_.template PixelOf<kTilePixels>(tile, Item());
    if (threadIdx.x == 0) {
      memory.image = image, memory.group = group, memory.split = split;
      memory.first_channel = first_channel;
    }
    __syncthreads();
  }

  __device__ void Run() {
    for (int32_t stage = first_stage_; stage < end_stage_;) {
      const Schedule::Round round = schedule_.RoundOf(stage);
      LocateRound(round);
      __syncthreads();
      for (; stage < Min(round.end_stage, end_stage_); ++stage) {
        const Schedule::Source source = schedule_.SourceOf(round, stage, Column());
        Corners corners[kPixelsPerThread];
        StartWeights(stage);
        StartSamples(source, corners);
        if (stage > first_stage_) Multiply(stage - 1);
        __syncwarp();  // Or the compiler blends first, and waits for the samples with idle cores.
        FinishSamples(stage, source, corners);
        WaitForCopies();
        __syncthreads();
      }
    }
    Multiply(end_stage_ - 1);
    __syncthreads();  // The results overwrite the operands.
    StoreResults();
  }

 private:
  static constexpr int kWarpChannels = kTileChannels / kChannelWarps;
  static constexpr int kFragments = kWarpChannels / kFragmentChannels;
  using Product = WarpProduct<kMath, kFragments>;

  static __device__ GemmMemory<kTileChannels>& Memory() {
    return SharedMemory<GemmMemory<kTileChannels>>();
  }
  // While loading, a thread has one column of every 32nd row.
  static __device__ int Column() { return threadIdx.x % kLineChunks; }
  static __device__ int Row(int pass) { return pass * kBlockItems + threadIdx.x / kLineChunks; }
  static __device__ int WarpChannel() { return threadIdx.x / kTilePixels * kWarpChannels; }
  // While locating and storing, it has one pixel, which is also among its warp's 32.
  static __device__ int Item() { return threadIdx.x % kTilePixels; }

  __device__ void LocateRound(const Schedule::Round& round) const {
    const ConvLayer& layer = conv_.problem.layer;
    const OutputPixel pixel = Memory().pixels[Item()];
    for (int i = threadIdx.x / kTilePixels; i < round.slots; i += kThreads / kTilePixels) {
      Unravel<uint32_t> slot{static_cast<uint32_t>(round.first_slot + i)};
      const int32_t tap = slot.Take(layer.taps());
      const int32_t segment = Memory().group * schedule_.group_segments + slot.rest;
      const FramedSample place =
          conv_.LocateTap(Memory().image, pixel, segment / schedule_.offset_group_segments, tap);
      if (Item() == 0) Memory().first_chunks[i] = segment * schedule_.segment_chunks;
      Memory().frame_pixels[i][Item()] = place.pixel;
      Memory().corner_weights[i][Item()] = WeightsOf(place);
    }
  }

  // Rows past the tile's channels keep whatever they held: their sums are never stored.
  __device__ void StartWeights(int32_t stage) const {
    const Chunk* source = weights_ + int64_t{stage} * schedule_.outputs * kLineChunks + threadIdx.x;
    ORTDEFORM_UNROLL
    for (int pass = 0; pass < kTileChannels / kBlockItems; ++pass) {
      if (Row(pass) < channels_) {
        CopyAsync(&Memory().operands.weights[stage & 1].At(Row(pass), Column()),
                  source + pass * kThreads);
      }
    }
  }

  // A source that does not exist reads the frame's corner, which is zeros.
  __device__ void StartSamples(const Schedule::Source& source,
                               Corners (&corners)[kPixelsPerThread]) const {
    const int32_t chunk = Memory().first_chunks[source.slot];
    const Chunk* first = framed_ + (source.exists ? chunk + source.chunk : 0);
    ORTDEFORM_UNROLL
    for (int pass = 0; pass < kPixelsPerThread; ++pass) {
      const int32_t pixel = Memory().frame_pixels[source.slot][Row(pass)];
      corners[pass] = conv_.framed.Gather(first, source.exists ? pixel : 0);
    }
  }

  __device__ void FinishSamples(int32_t stage, const Schedule::Source& source,
                                const Corners (&corners)[kPixelsPerThread]) const {
    ORTDEFORM_UNROLL
    for (int pass = 0; pass < kPixelsPerThread; ++pass) {
      float sample[kChunkValues<T>];
      const CornerWeights weights = Memory().corner_weights[source.slot][Row(pass)];
      Blend<T>(corners[pass], weights, sample);
      const Chunk chunk = ToChunk<T>(sample);
      Memory().operands.samples[stage & 1].At(Row(pass), Column()) =
          kMath == Math::kTf32 ? RoundToTf32(chunk) : chunk;
    }
  }

  __device__ void Multiply(int32_t stage) {
    if (WarpChannel() >= channels_) return;
    product_.Add(Memory().operands.weights[stage & 1], WarpChannel(),
                 Memory().operands.samples[stage & 1], Item() / kWarpLanes * kWarpLanes);
  }

  // Each warp passes its fragments through shared memory, so that lanes store along rows.
  __device__ void StoreResults() const {
    auto& results = Memory().results[threadIdx.x / kWarpLanes];
    const ConvProblem& problem = conv_.problem;
    const OutputPixel pixel = Memory().pixels[Item()];
    const int64_t split_start = Memory().split * problem.out_elements();
    ORTDEFORM_UNROLL
    for (int m = 0; m < kFragments; ++m) {
      ORTDEFORM_UNROLL
      for (int i = 0; i < 4 * kPixelFragments; ++i) {
        results[Product::ChannelOf(i % 4)][Product::PixelOf(i / 4, i % 4)] =
            product_.sums[m][i / 4][i % 4];
      }
      __syncwarp();
      const int first = WarpChannel() + m * kFragmentChannels;
      const int rows = pixel.index < 0 ? 0 : Min(kFragmentChannels, channels_ - first);
      for (int row = 0; row < rows; ++row) {
        const int32_t channel =
            Memory().group * schedule_.outputs + Memory().first_channel + first + row;
        const int64_t index = conv_.output.Index(Memory().image, channel, pixel.index);
        const float sum = results[row][threadIdx.x % kWarpLanes];
        if (arguments_.splits > 1) {
          arguments_.partial_sums[split_start + index] = sum;
        } else {
          conv_.output.Store(index, channel, sum);
        }
      }
      __syncwarp();
    }
  }

  const GemmArguments<T>& arguments_;
  const ConvArguments<T>& conv_;
  const Schedule& schedule_;
  const Chunk *weights_, *framed_;
  int32_t channels_, first_stage_, end_stage_;
  Product product_;
};

// The widest tile has too many sums for two blocks to share a multiprocessor's registers.
template <class T, Math kMath, int kTileChannels>
__global__ void __launch_bounds__(kThreads, kTileChannels > 128 ? 1 : kLargeBlocksPerMultiprocessor)
    ConvolveGemm(const __grid_constant__ GemmArguments<T> arguments) {
  GemmBlock<T, kMath, kTileChannels>(arguments).Run();
}

}  // namespace ortdeform::cuda
