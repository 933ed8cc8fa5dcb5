// The order in which the matrix product walks one group's taps and channels. Packing and sampling
// both follow it.
//
// A slot is one tap of one segment: all channels with the same coordinates. A round locates a few
// slots once, and then takes all their channels in stages of one line for each pixel. Slots vary
// faster than lines of channels, so that a round's taps find one another's lines in the L1 cache.
#pragma once

#include "cuda/channels_last.h"

namespace ortdeform::cuda {

inline constexpr int kMaxRoundSlots = 9;  // A whole 3 x 3 kernel.

struct Schedule {
  int32_t outputs;  // Of one group.
  int32_t segment_chunks, group_segments, offset_group_segments, slots;
  int32_t round_slots, round_stages, stages;
  int32_t piece_shift;  // A slot gives 2^piece_shift neighbouring chunks at a time.

  Schedule(const ConvLayer& layer, const Segments& segments)
      : outputs(static_cast<int32_t>(layer.group_outputs())),
        segment_chunks(segments.chunks),
        group_segments(static_cast<int32_t>(segments.count / layer.groups)),
        offset_group_segments(static_cast<int32_t>(segments.count / layer.offset_groups)),
        slots(static_cast<int32_t>(int64_t{group_segments} * layer.taps())) {
    ExpectWithin("the depth of W", int64_t{segment_chunks} * group_segments * layer.taps(), 1,
                 1 << 30);
    for (piece_shift = 3; segment_chunks % (1 << piece_shift) != 0;) --piece_shift;
    // Either way, a whole round is a whole number of stages.
    round_slots = segment_chunks % kLineChunks == 0 ? kMaxRoundSlots : kLineChunks;
    round_stages = round_slots * segment_chunks / kLineChunks;
    stages = static_cast<int32_t>(CeilDiv(slots * segment_chunks, kLineChunks));
  }

  struct Round {
    int32_t first_slot, slots, first_stage, end_stage;
    uint32_t slots_reciprocal;  // Times 2^31: a division in each stage would cost 30 instructions.
  };

  __device__ Round RoundOf(int32_t stage) const {
    const int32_t round = stage / round_stages, first_slot = round * round_slots;
    const int32_t count = Min(round_slots, slots - first_slot);
    return {first_slot, count, round * round_stages, Min((round + 1) * round_stages, stages),
            0x7fffffffu / count + 1};
  }

  struct Source {
    int32_t slot;   // Within the round.
    int32_t chunk;  // Within the slot's segment.
    bool exists;    // The last stage can be ragged.
  };

  __device__ Source SourceOf(const Round& round, int32_t stage, int32_t column) const {
    const uint32_t number = (stage - round.first_stage) * kLineChunks + column;
    const uint32_t piece = number >> piece_shift;
    const auto turn = static_cast<uint32_t>(uint64_t{piece} * round.slots_reciprocal >> 31);
    const int32_t slot = piece - turn * round.slots;
    const int32_t chunk = (turn << piece_shift) + (number & ((1 << piece_shift) - 1));
    return {slot, chunk, chunk < segment_chunks};
  }
};

}  // namespace ortdeform::cuda
