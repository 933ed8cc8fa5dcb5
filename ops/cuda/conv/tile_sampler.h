// Makes the samples of a tile, stage by stage. Each warp has pixels of its own, and waits for no
// other.
//
// It locates a round of eight pieces at a time, with a lane for each pixel and piece, and gathers
// with a lane for each pixel and chunk. Offsets are read a round ahead, and corners a stage ahead.
#pragma once

#include "cuda/conv/products.h"
#include "cuda/conv/schedule.h"
#include "cuda/conv/taps.h"

namespace ortdeform::cuda {

template <class T, int kPixels>
class TileSampler {
  static constexpr int kRoundPieces = kLineChunks;
  static constexpr int kWarpPixels = kPixels / kWarps;
  static constexpr int kPasses = kPixels / kBlockItems;

 public:
  // The padding spreads the pieces of a pixel over the banks.
  struct Memory {
    CornerWeights weights[kRoundPieces][kPixels + 1];
    const Chunk* top_lefts[kRoundPieces][kPixels + 1];
    PixelTaps<T> taps[kPixels];  // Not in registers, which the sums and the corners need.
  };

  // The pixel of the tile that this thread locates.
  static __device__ int Item() { return Warp() * kWarpPixels + Lane() % kWarpPixels; }

  __device__ TileSampler(const ConvArguments<T>& conv, const Schedule& schedule, Memory& memory,
                         const OutputPixel& pixel, int32_t group, int32_t first_stage)
      : conv_(conv),
        schedule_(schedule),
        memory_(memory),
        group_(group),
        first_piece_(schedule.PieceOf(first_stage * kLineChunks)) {
    if (Lane() < kWarpPixels) memory.taps[Item()] = {conv, pixel};
    __syncwarp();
    ReadRound(0);
  }

  // `step` counts stages from the first. Each Start follows the Finish of the step before.
  __device__ void Start(int32_t step) {
    if ((step & schedule_.slab_mask) == 0) {  // A round has as many stages as a slab has chunks.
      const int32_t piece = schedule_.PieceOf(step * kLineChunks);
      LocateRound(piece);
      ReadRound(piece + kRoundPieces);
    }
    slot_ = schedule_.PieceOf(step * kLineChunks + Column()) & (kRoundPieces - 1);
    ORTDEFORM_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Chunk* top_left = memory_.top_lefts[slot_][Row(pass)];
      corners_[pass] = conv_.framed.Gather(top_left + schedule_.ChunkOf(Column()));
    }
  }

  template <Math kMath>
  __device__ void Finish(Operand<kPixels>& samples) const {
    ORTDEFORM_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      float sample[kChunkValues<T>];
      const CornerWeights weights = memory_.weights[slot_][Row(pass)];
      Blend<T>(corners_[pass], weights, sample);
      const Chunk chunk = ToChunk<T>(sample);
      samples.At(Row(pass), Column()) = kMath == Math::kTf32 ? RoundToTf32(chunk) : chunk;
    }
  }

 private:
  // While gathering.
  static __device__ int Column() { return Lane() % kLineChunks; }
  static __device__ int Row(int pass) {
    return Warp() * kWarpPixels + pass * 4 + Lane() / kLineChunks;
  }
  // While locating.
  __device__ const PixelTaps<T>& OwnTaps() const { return memory_.taps[Item()]; }
  static __device__ int OwnSlot(int pass) { return (pass * kWarpLanes + Lane()) / kWarpPixels; }
  __device__ Schedule::Source OwnSource(int32_t piece, int pass) const {
    return schedule_.SourceOf(group_, first_piece_ + piece + OwnSlot(pass));
  }

  __device__ void ReadRound(int32_t piece) {
    ORTDEFORM_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Schedule::Source source = OwnSource(piece, pass);
      inputs_[pass] =
          OwnTaps().Read(conv_, schedule_.offset_group_slabs.Divide(source.slab), source.tap);
    }
  }

  // A piece that does not exist reads the frame's corner, which is zeros.
  __device__ void LocateRound(int32_t piece) {
    __syncwarp();
    ORTDEFORM_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Schedule::Source source = OwnSource(piece, pass);
      typename PixelTaps<T>::Inputs inputs = inputs_[pass];
      if (!source.exists) inputs.y = T(NAN);
      const FramedSample place = OwnTaps().Locate(conv_, source.tap, inputs);
      memory_.weights[OwnSlot(pass)][Item()] = WeightsOf(place);
      memory_.top_lefts[OwnSlot(pass)][Item()] =
          conv_.framed.At(OwnTaps().image(), source.slab, place.pixel);
    }
    __syncwarp();
  }

  const ConvArguments<T>& conv_;
  const Schedule& schedule_;
  Memory& memory_;
  const int32_t group_, first_piece_;
  typename PixelTaps<T>::Inputs inputs_[kPasses];
  Corners corners_[kPasses];
  int slot_;  // Of their piece, in its round.
};

}  // namespace ortdeform::cuda
