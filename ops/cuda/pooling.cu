#include "cuda/pooling.h"

#include "cuda/axis_walk.h"
#include "cuda/channels_last.h"
#include "cuda/output.h"

namespace ortdeform::cuda {
namespace {

// Lines of channels that share the work of locating a bin.
constexpr int kLines = 2;

template <class T, class Problem>
struct PoolArguments {
  Problem problem;
  const T *x, *rois, *offset;
  T* output;
  Segments segments;  // One class's channels.
  const Chunk* planes;

  ORTDEFORM_HOST_DEVICE int32_t bins() const { return problem.bins_y * problem.bins_x; }
  ORTDEFORM_HOST_DEVICE int64_t items() const { return problem.rois * problem.classes() * bins(); }
  ORTDEFORM_HOST_DEVICE int64_t outputs() const { return items() * segments.channels; }
  ORTDEFORM_HOST_DEVICE int32_t line_sets() const { return (segments.lines() - 1) / kLines + 1; }
  ORTDEFORM_HOST_DEVICE int64_t pixels() const { return problem.map.height * problem.map.width; }

  // Sums one bin of one class of one RoI, and returns what turns that into its mean.
  // plane_of(run, position) finds the channels, where `run` counts all images' classes, and
  // add(that plane, pixel) adds a pixel if it exists.
  template <class PlaneOf, class Add>
  __device__ float Sum(int64_t roi_class, int32_t bin, PlaneOf plane_of, Add add) const {
    const FeatureMap& map = problem.map;
    const int64_t index = roi_class / problem.classes(), k = roi_class - index * problem.classes();
    const Roi roi = Roi::At(rois, index);
    if (roi.IsPastBatch(map.batch)) return NAN;
    if (roi.IsPadding()) return 0.0f;
    const int32_t p = bin / problem.bins_x, q = bin % problem.bins_x;
    const T* offsets = offset ? offset + index * problem.offsets_per_roi() : nullptr;
    const BinSamples samples = problem.Bin(problem.BoxOf(roi), offsets, k, p, q);
    const auto* plane = plane_of(roi.image() * problem.classes() + k, problem.Position(p, q));

    AxisWalk<Problem::kBorder> across(samples.x, map.width);
    int32_t rows = 0;
    while (!across.is_done()) {
      WeightedPixel columns[4];  // Several at a time, so that their loads overlap.
      ORTDEFORM_UNROLL
      for (WeightedPixel& column : columns) column = across.Next();
      AxisWalk<Problem::kBorder> down(samples.y, map.height);
      for (WeightedPixel row = down.Next(); row.exists(); row = down.Next()) {
        ORTDEFORM_UNROLL
        for (const WeightedPixel& column : columns) {
          add(plane, WeightedPixel{column.exists() ? row.index * map.width + column.index : -1,
                                   row.weight * column.weight});
        }
      }
      rows = down.inside();
    }
    return ScaleOf<Problem>(samples, rows, across.inside());
  }
};

// Eight lanes share a bin, and read kLines lines of the channels-last copy for each of its pixels.
template <class T, class Problem>
__global__ void __launch_bounds__(kThreads, 3)
    PoolChannelsLast(const PoolArguments<T, Problem> pool) {
  Unravel<uint32_t> block{blockIdx.x};
  const int32_t first_chunk = block.Take(pool.line_sets()) * kLines * kLineChunks;
  const int64_t first_item = int64_t{block.rest} * kBlockItems;

  float sums[kLines][kChunkValues<T>] = {}, scale = 0.0f;
  const int32_t chunk = first_chunk + threadIdx.x % kLineChunks, chunks = pool.segments.chunks;
  int64_t item = first_item + threadIdx.x / kLineChunks;
  if (item < pool.items() && chunk < chunks) {
    scale = pool.Sum(
        item / pool.bins(), item % pool.bins(),
        [&](int64_t run, int32_t position) {
          return pool.planes +
                 (run * pool.problem.positions() + position) * pool.pixels() * chunks + chunk;
        },
        [&](const Chunk* plane, WeightedPixel pixel) {
          ORTDEFORM_UNROLL
          for (int line = 0; line < kLines; ++line) {
            const bool exists = pixel.exists() && chunk + line * kLineChunks < chunks;
            const int64_t place = int64_t{pixel.index} * chunks + line * kLineChunks;
            AddScaled<T>(sums[line], pixel.weight, exists ? LoadReadOnly(plane + place) : Chunk{});
          }
        });
  }

  item = first_item + threadIdx.x % kBlockItems;
  const int64_t first =
      item / pool.bins() * pool.segments.channels * pool.bins() + item % pool.bins();
  ORTDEFORM_UNROLL
  for (int line = 0; line < kLines; ++line) {
    ORTDEFORM_UNROLL
    for (float& sum : sums[line]) sum *= scale;
    SharedMemory<ResultExchange<T>[kLines]>()[line].Swap(sums[line]);
    ORTDEFORM_UNROLL
    for (int i = 0; i < kChunkValues<T>; ++i) {
      const int64_t channel =
          (first_chunk + line * kLineChunks + Warp()) * int64_t{kChunkValues<T>} + i;
      if (channel < pool.segments.channels && item < pool.items()) {
        pool.output[first + channel * pool.bins()] = T(sums[line][i]);
      }
    }
  }
}

// One thread for each output, where a copy would cost more than it saves.
template <class T, class Problem>
__global__ void __launch_bounds__(kThreads, 4) PoolInPlace(const PoolArguments<T, Problem> pool) {
  if (GlobalThread() >= pool.outputs()) return;
  Unravel<int64_t> index{GlobalThread()};
  const int32_t bin = index.Take(pool.bins()), channel = index.Take(pool.segments.channels);
  float sum = 0.0f;
  const float scale = pool.Sum(
      index.rest, bin,
      [&](int64_t run, int32_t position) {
        return pool.x +
               ((run * pool.segments.channels + channel) * pool.problem.positions() + position) *
                   pool.pixels();
      },
      [&](const T* plane, WeightedPixel pixel) {
        sum = fmaf(pixel.weight,
                   float(pixel.exists() ? LoadReadOnly(plane + pixel.index) : T(0.0f)), sum);
      });
  pool.output[GlobalThread()] = T(sum * scale);
}

}  // namespace

template <class Problem>
void Pool(Context& context, const Problem& problem, const Inputs& inputs, void* output) {
  UseDevice(context.device);
  WithType(inputs[PoolingInputs::kX]->type, [&](auto zero) {
    using T = decltype(zero);
    const FeatureMap& map = problem.map;
    PoolArguments<T, Problem> pool{
        problem,
        DataOf<T>(inputs[PoolingInputs::kX]),
        DataOf<T>(inputs[PoolingInputs::kRois]),
        DataOf<T>(inputs[PoolingInputs::kOffset]),
        static_cast<T*>(output),
        Segments::Of<T>(problem.class_channels(), problem.class_channels()),
        nullptr};
    // The boxes are on the device, so their sizes cannot be known here.
    if (!IsWorthChannelsLast(problem, kTypicalBinPixels * problem.rois * pool.bins())) {
      return Launch(PoolInPlace<T, Problem>, context, CeilDiv(pool.outputs(), kThreads), 0, pool);
    }
    const Buffer<Chunk> planes = ToChannelsLast<T>(context, {pool.x,
                                                             map.batch * problem.classes(),
                                                             problem.positions(),
                                                             pool.segments,
                                                             {map.height, map.width},
                                                             false});
    pool.planes = planes.get();
    Launch(PoolChannelsLast<T, Problem>, context,
           CeilDiv(pool.items(), kBlockItems) * pool.line_sets(), sizeof(ResultExchange<T>[kLines]),
           pool);
  });
}

template void Pool(Context&, const RoiPoolProblem&, const Inputs&, void*);
template void Pool(Context&, const PsRoiPoolProblem&, const Inputs&, void*);

}  // namespace ortdeform::cuda
