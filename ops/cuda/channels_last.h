// The copy of the input that kernels sample from: [plane][slab][pixel][chunk of channels].
#pragma once

#include "core/sampling.h"
#include "cuda/block.h"

namespace ortdeform::cuda {

// Channels come in segments, each padded with zeros to whole chunks, so that no chunk holds
// channels with different offsets. A slab is the chunks that lie side by side for each pixel.
struct Segments {
  int32_t count, channels, chunks, slab_chunks;

  // All in one slab.
  template <class T>
  static Segments Of(int64_t all_channels, int64_t segment_channels) {
    const auto count = static_cast<int32_t>(all_channels / segment_channels);
    const auto chunks = static_cast<int32_t>(CeilDiv(segment_channels, kChunkValues<T>));
    return {count, static_cast<int32_t>(segment_channels), chunks, count * chunks};
  }

  // Each segment in slabs of its own, of a line or a power of two less. Wide slabs are so much
  // cheaper to sample that they repay a third of padding.
  Segments InSlabs() const {
    int32_t width = kLineChunks;
    while (3 * RoundUp(chunks, width) > 4 * chunks) width /= 2;
    return {count, channels, static_cast<int32_t>(RoundUp(chunks, width)), width};
  }

  ORTDEFORM_HOST_DEVICE int32_t all_chunks() const { return count * chunks; }
  ORTDEFORM_HOST_DEVICE int32_t lines() const { return (all_chunks() - 1) / kLineChunks + 1; }
  int32_t slabs() const { return all_chunks() / slab_chunks; }

  // The real channels in a chunk. Padding, and a chunk past the last, has none or fewer.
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

  // A block takes a line of channels of this many pixels, so that each thread has many loads under
  // way.
  static constexpr int kPasses = 4, kPixels = kPasses * kBlockItems;
  // The padding spreads a warp's writes over the banks.
  using Tile = Chunk[kPixels][kLineChunks + 1];

  ORTDEFORM_HOST_DEVICE int32_t pixels() const {
    return is_framed ? frame.pixels() : frame.height * frame.width;
  }
  ORTDEFORM_HOST_DEVICE int32_t pixel_blocks() const { return (pixels() - 1) / kPixels + 1; }
};

template <class T>
__global__ void __launch_bounds__(kThreads) CopyChannelsLast(const ChannelsLastCopy<T> copy) {
  using Copy = ChannelsLastCopy<T>;
  const Segments& segments = copy.segments;
  Unravel<uint32_t> block{blockIdx.x};
  const int32_t first_pixel = block.Take(copy.pixel_blocks()) * Copy::kPixels;
  const int32_t first_chunk = block.Take(segments.lines()) * kLineChunks;
  const int64_t plane = block.rest, position = block.Take(copy.positions), run = block.rest;
  const int32_t map_pixels = copy.frame.height * copy.frame.width;
  auto& tile = SharedMemory<typename Copy::Tile>();

  // A warp reads along the pixels of one channel, and writes along the channels of four pixels.
  const Segments::Run channels = segments.ChannelsOf<T>(first_chunk + Warp());
  const int64_t first_channel = run * segments.count * segments.channels + channels.first;
  const int64_t first = (first_channel * copy.positions + position) * map_pixels;
  const int64_t channel_stride = int64_t{copy.positions} * map_pixels;
  T values[Copy::kPasses][kChunkValues<T>];
  ORTDEFORM_UNROLL
  for (int pass = 0; pass < Copy::kPasses; ++pass) {
    const int32_t place = first_pixel + pass * kWarpLanes + Lane();
    const int32_t pixel = copy.is_framed ? copy.frame.MapPixel(place) : place;
    const int32_t count = pixel >= 0 && pixel < map_pixels ? channels.count : 0;
    ORTDEFORM_UNROLL
    for (int i = 0; i < kChunkValues<T>; ++i) {
      values[pass][i] = i < count ? copy.source[first + i * channel_stride + pixel] : T(0.0f);
    }
  }
  ORTDEFORM_UNROLL
  for (int pass = 0; pass < Copy::kPasses; ++pass) {
    Chunk chunk;
    memcpy(&chunk, values[pass], sizeof chunk);
    tile[pass * kWarpLanes + Lane()][Warp()] = chunk;
  }
  __syncthreads();

  const int32_t column = threadIdx.x % kLineChunks, chunk = first_chunk + column;
  if (chunk >= segments.all_chunks()) return;
  const int32_t within = chunk % segments.slab_chunks;
  Chunk* slab = copy.target + (plane * segments.all_chunks() + chunk - within) * copy.pixels();
  ORTDEFORM_UNROLL
  for (int pass = 0; pass < Copy::kPasses; ++pass) {
    const int32_t item = pass * kBlockItems + threadIdx.x / kLineChunks;
    if (first_pixel + item < copy.pixels()) {
      slab[int64_t{first_pixel + item} * segments.slab_chunks + within] = tile[item][column];
    }
  }
}

template <class T>
Buffer<Chunk> ToChannelsLast(Context& context, ChannelsLastCopy<T> copy) {
  const int64_t planes = copy.runs * copy.positions;
  Buffer<Chunk> target =
      Allocate<Chunk>(context, planes * copy.pixels() * copy.segments.all_chunks());
  copy.target = target.get();
  Launch(CopyChannelsLast<T>, context, planes * copy.pixel_blocks() * copy.segments.lines(),
         sizeof(typename ChannelsLastCopy<T>::Tile), copy);
  return target;
}

}  // namespace ortdeform::cuda
