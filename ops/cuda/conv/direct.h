// Depthwise and narrow groups, which would leave the tensor cores' tiles nearly empty.
//
// Whole groups of kWidth channels lie within one chunk, so a thread samples that chunk for one
// pixel and keeps all of its sums in registers across the taps.
#pragma once

#include "cuda/conv/taps.h"

namespace ortdeform::cuda {

// The packed weights are [tap][input within the group][chunk of output channels].
template <class T>
__global__ void __launch_bounds__(kThreads) PackDirect(const PackArguments<T> pack) {
  if (GlobalThread() >= pack.chunks) return;
  const int64_t width = pack.layer.group_inputs();
  Unravel<int64_t> index{GlobalThread()};
  const auto outputs = pack.segments.template ChannelsOf<T>(index.Take(pack.segments.all_chunks()));
  const int64_t input = index.Take(width), tap = index.rest;
  float values[kChunkValues<T>] = {};
  ORTDEFORM_UNROLL
  for (int i = 0; i < kChunkValues<T>; ++i) {
    const int64_t filter = (outputs.first + i) * width + input;
    if (i < outputs.count) values[i] = float(pack.weights[filter * pack.layer.taps() + tap]);
  }
  pack.packed[GlobalThread()] = ToChunk<T>(values);
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads, 3) ConvolveDirect(const ConvArguments<T> conv) {
  constexpr int kValues = kChunkValues<T>;
  const Segments& segments = conv.segments;
  Unravel<uint32_t> block{blockIdx.x};
  const int32_t first_chunk = block.Take(segments.lines()) * kLineChunks;
  const int64_t tile = block.rest;

  float sums[kValues] = {};
  const int32_t chunk = first_chunk + threadIdx.x % kLineChunks;
  if (chunk < segments.all_chunks()) {
    const PixelTaps<T> taps(conv,
                            conv.template PixelOf<kBlockItems>(tile, threadIdx.x / kLineChunks));
    const int32_t offset_group = chunk / segments.chunks;
    const Chunk* weights = conv.weights + chunk;
    const int32_t last_tap = conv.problem.layer.taps() - 1;
    auto inputs = taps.Read(conv, offset_group, 0);
    for (int32_t tap = 0; tap <= last_tap; ++tap) {
      const FramedSample place = taps.Locate(conv, tap, inputs);
      inputs = taps.Read(conv, offset_group, Min(tap + 1, last_tap));
      float sample[kValues];
      Blend<T>(conv.framed.Gather(conv.framed.At(taps.image(), 0, place.pixel) + chunk),
               WeightsOf(place), sample);
      ORTDEFORM_UNROLL
      for (int input = 0; input < kWidth; ++input, weights += segments.all_chunks()) {
        const Chunk row = LoadReadOnly(weights);
        ORTDEFORM_UNROLL
        for (int i = 0; i < kValues; ++i) {
          sums[i] = fmaf(ValueOf<T>(row, i), sample[i / kWidth * kWidth + input], sums[i]);
        }
      }
    }
  }

  SharedMemory<ResultExchange<T>>().Swap(sums);
  const OutputPixel pixel = conv.template PixelOf<kBlockItems>(tile, threadIdx.x % kBlockItems);
  const auto outputs = segments.ChannelsOf<T>(first_chunk + threadIdx.x / kBlockItems);
  ORTDEFORM_UNROLL
  for (int i = 0; i < kValues; ++i) {
    const int64_t channel = outputs.first + i;
    if (i < outputs.count && pixel.exists) {
      conv.output.Store(conv.output.Index(pixel.image, channel, pixel.index), channel, sums[i]);
    }
  }
}

template <class T>
struct DirectConv {
  static bool Suits(const ConvLayer& layer) {
    const int64_t width = layer.group_inputs();
    return width == layer.group_outputs() && kChunkValues<T> % width == 0 &&
           layer.offset_group_inputs() % width == 0;
  }

  static Segments SegmentsOf(const ConvLayer& layer) {
    return Segments::Of<T>(layer.in_channels, layer.offset_group_inputs());
  }

  static Buffer<std::byte> Pack(Context& context, const PackArguments<T>& pack) {
    const int64_t chunks =
        pack.layer.taps() * pack.layer.group_inputs() * pack.segments.all_chunks();
    return PackWith(PackDirect<T>, context, chunks, pack);
  }

  template <int kWidth = kChunkValues<T>>
  static void Run(Context& context, const ConvArguments<T>& conv) {
    if constexpr (kWidth > 1) {
      if (conv.problem.layer.group_inputs() < kWidth) return Run<kWidth / 2>(context, conv);
    }
    const int64_t tiles = CeilDiv(conv.all_pixels(), kBlockItems);
    Launch(ConvolveDirect<T, kWidth>, context, tiles * conv.segments.lines(),
           sizeof(ResultExchange<T>), conv);
  }
};

}  // namespace ortdeform::cuda
