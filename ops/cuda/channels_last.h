// The copy of the input that kernels sample from: [plane][pixel][chunk of channels].
#pragma once

#include "core/sampling.h"
#include "cuda/block.h"

namespace ortdeform::cuda {

// Channels come in segments, each padded with zeros to whole chunks, so that no chunk holds
// channels with different offsets.
struct Segments {
  int32_t count, channels, chunks;

  template <class T>
  static Segments Of(int64_t all_channels, int64_t segment_channels) {
    return {static_cast<int32_t>(all_channels / segment_channels),
            static_cast<int32_t>(segment_channels),
            static_cast<int32_t>(CeilDiv(segment_channels, kChunkValues<T>))};
  }

  ORTDEFORM_HOST_DEVICE int32_t all_chunks() const { return count * chunks; }
  ORTDEFORM_HOST_DEVICE int32_t lines() const { return (all_chunks() - 1) / kLineChunks + 1; }

  // The real channels in a chunk. One past the last has none.
  struct Run {
    int32_t first, count;
  };

  template <class T>
  __device__ Run ChannelsOf(int32_t chunk) const {
    const int32_t within = chunk % chunks * kChunkValues<T>;
    return {chunk / chunks * channels + within,
            chunk < all_chunks() ? Min(channels - within, kChunkValues<T>) : 0};
  }
};

// The source is [run][channel][position][map pixel], and has a plane for each run and position.
template <class T>
struct ChannelsLastCopy {
  const T* source;
  int64_t runs;
  int32_t positions;
  Segments segments;
  Frame frame;
  bool is_framed;
  Chunk* target = nullptr;

  ORTDEFORM_HOST_DEVICE int32_t pixels() const {
    return is_framed ? frame.pixels() : frame.height * frame.width;
  }
  ORTDEFORM_HOST_DEVICE int32_t pixel_blocks() const { return (pixels() - 1) / kBlockItems + 1; }
};

// The padding spreads a warp's writes over the banks.
using CopyTile = Chunk[kBlockItems][kLineChunks + 1];

template <class T>
__global__ void __launch_bounds__(kThreads) CopyChannelsLast(const ChannelsLastCopy<T> copy) {
  Unravel<uint32_t> block{blockIdx.x};
  const int32_t first_chunk = block.Take(copy.segments.lines()) * kLineChunks;
  const int32_t first_pixel = block.Take(copy.pixel_blocks()) * kBlockItems;
  const int64_t plane = block.rest, position = block.Take(copy.positions), run = block.rest;
  const int64_t map_pixels = copy.frame.height * copy.frame.width;
  auto& tile = SharedMemory<CopyTile>();

  // A warp reads along the pixels of one channel, and writes along the channels of four pixels.
  int32_t item = threadIdx.x % kBlockItems, column = threadIdx.x / kBlockItems;
  const int32_t pixel =
      copy.is_framed ? copy.frame.MapPixel(first_pixel + item) : first_pixel + item;
  const Segments::Run channels = copy.segments.template ChannelsOf<T>(first_chunk + column);
  const int64_t first = run * copy.segments.count * copy.segments.channels + channels.first;
  float values[kChunkValues<T>] = {};
  ORTDEFORM_UNROLL
  for (int i = 0; i < kChunkValues<T>; ++i) {
    if (i < channels.count && pixel >= 0 && pixel < map_pixels) {
      values[i] =
          float(copy.source[((first + i) * copy.positions + position) * map_pixels + pixel]);
    }
  }
  tile[item][column] = ToChunk<T>(values);
  __syncthreads();

  item = threadIdx.x / kLineChunks, column = threadIdx.x % kLineChunks;
  const int32_t chunks = copy.segments.all_chunks();
  if (first_pixel + item < copy.pixels() && first_chunk + column < chunks) {
    copy.target[(plane * copy.pixels() + first_pixel + item) * chunks + first_chunk + column] =
        tile[item][column];
  }
}

template <class T>
Buffer<Chunk> ToChannelsLast(Context& context, ChannelsLastCopy<T> copy) {
  const int64_t planes = copy.runs * copy.positions;
  Buffer<Chunk> target =
      Allocate<Chunk>(context, planes * copy.pixels() * copy.segments.all_chunks());
  copy.target = target.get();
  Launch(CopyChannelsLast<T>, context, planes * copy.pixel_blocks() * copy.segments.lines(),
         sizeof(CopyTile), copy);
  return target;
}

}  // namespace ortdeform::cuda
