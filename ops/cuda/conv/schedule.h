// The order in which the matrix product walks one group's taps and channels. Packing and sampling
// both follow it.
//
// A piece is one tap of one slab, and a stage is as many pieces as make a line for each pixel. Taps
// vary faster than slabs, so that they find one another's pixels in the L1 cache.
#pragma once

#include "core/deform_conv.h"
#include "cuda/channels_last.h"

namespace ortdeform::cuda {

// Groups that fill half or a quarter of a line are bundled: a line of them is sampled as one group,
// and each warp multiplies only its own group's columns.
template <class T>
int32_t GroupsToABundle(const ConvLayer& layer) {
  constexpr int64_t kLine = kLineChunks * kChunkValues<T>;
  const int64_t width = layer.group_inputs();
  const bool suits = width == layer.group_outputs() && (2 * width == kLine || 4 * width == kLine) &&
                     layer.offset_group_inputs() % kLine == 0;
  return suits ? static_cast<int32_t>(kLine / width) : 1;
}

struct Schedule {
  int32_t bundled_groups;
  int32_t groups, outputs, slabs, pieces,
      stages;              // A bundle counts as one group. The rest are its.
  int32_t slab_shift = 0;  // A slab has 2^slab_shift chunks.
  int32_t slab_mask;
  Divisor taps, offset_group_slabs;

  Schedule(const ConvLayer& layer, const Segments& segments, int32_t groups_to_a_bundle)
      : bundled_groups(groups_to_a_bundle),
        groups(static_cast<int32_t>(layer.groups / bundled_groups)),
        outputs(static_cast<int32_t>(layer.out_channels / groups)),
        slabs(segments.slabs() / groups),
        slab_mask(segments.slab_chunks - 1),
        taps(layer.taps()),
        offset_group_slabs(segments.slabs() / layer.offset_groups) {
    const int64_t depth = int64_t{slabs} * segments.slab_chunks * layer.taps();
    ExpectWithin("the depth of W", depth, 1, 1 << 30);
    pieces = slabs * layer.taps();
    stages = static_cast<int32_t>(CeilDiv(depth, kLineChunks));
    while (1 << slab_shift < segments.slab_chunks) ++slab_shift;
  }

  // Chunks of packed weights.
  ORTDEFORM_HOST_DEVICE int64_t stage_chunks() const { return int64_t{outputs} * kLineChunks; }
  ORTDEFORM_HOST_DEVICE int64_t all_chunks() const { return stage_chunks() * stages * groups; }

  // Of a column that is counted through all stages.
  __device__ int32_t PieceOf(int32_t column) const { return column >> slab_shift; }
  __device__ int32_t ChunkOf(int32_t column) const { return column & slab_mask; }

  struct Source {
    int32_t slab, tap;
    bool exists;  // The last stage can be ragged, and then repeats the last piece.
  };

  __device__ Source SourceOf(int32_t group, int32_t piece) const {
    Unravel<int32_t> number{Min(piece, pieces - 1)};
    const int32_t tap = number.Take(taps);
    return {group * slabs + number.rest, tap, piece < pieces};
  }
};

}  // namespace ortdeform::cuda
