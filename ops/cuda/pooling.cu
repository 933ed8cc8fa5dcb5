#include "cuda/pooling.h"

#include "cuda/channels_last.h"
#include "cuda/output.h"

namespace ortdeform::cuda {
namespace {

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
  ORTDEFORM_HOST_DEVICE int64_t pixels() const { return problem.map.height * problem.map.width; }

  // Averages one bin of one class of one RoI, for the channels that `add` reads:
  // add(run, position, pixel, weight) adds a pixel to `means`, where `run` counts all images'
  // classes.
  template <int kCount, class Add>
  __device__ void Average(int64_t roi_class, int32_t bin, float (&means)[kCount], Add add) const {
    constexpr Border kBorder = Problem::kBorder;
    const FeatureMap& map = problem.map;
    const int64_t index = roi_class / problem.classes(), k = roi_class - index * problem.classes();
    const Roi roi = Roi::At(rois, index);
    float scale = roi.IsPastBatch(map.batch) ? NAN : 0.0f;
    if (!roi.IsPastBatch(map.batch) && !roi.IsPadding()) {
      const int32_t p = bin / problem.bins_x, q = bin % problem.bins_x;
      const T* offsets = offset ? offset + index * problem.offsets_per_roi() : nullptr;
      const BinSamples samples = problem.Bin(problem.BoxOf(roi), offsets, k, p, q);
      const int64_t run = roi.image() * problem.classes() + k;
      const int32_t position = problem.Position(p, q);
      int32_t columns = 0;
      const int32_t rows = samples.y.ForEachInside<kBorder>(map.height, [&](Neighbours y) {
        columns = samples.x.ForEachInside<kBorder>(map.width, [&](Neighbours x) {
          const float top = 1.0f - y.fraction, left = 1.0f - x.fraction;
          add(run, position, y.low * map.width + x.low, top * left);
          add(run, position, y.low * map.width + x.high, top * x.fraction);
          add(run, position, y.high * map.width + x.low, y.fraction * left);
          add(run, position, y.high * map.width + x.high, y.fraction * x.fraction);
        });
      });
      scale = ScaleOf<Problem>(samples, rows, columns);
    }
    ORTDEFORM_UNROLL
    for (float& mean : means) mean *= scale;
  }
};

// Eight lanes share a bin, and read one line of the channels-last copy for each of its pixels.
template <class T, class Problem>
__global__ void __launch_bounds__(kThreads, 3)
    PoolChannelsLast(const PoolArguments<T, Problem> pool) {
  Unravel<uint32_t> block{blockIdx.x};
  const int32_t first_chunk = block.Take(pool.segments.lines()) * kLineChunks;
  const int64_t first_item = int64_t{block.rest} * kBlockItems;

  float means[kChunkValues<T>] = {};
  const int32_t chunk = first_chunk + threadIdx.x % kLineChunks, chunks = pool.segments.chunks;
  int64_t item = first_item + threadIdx.x / kLineChunks;
  if (item < pool.items() && chunk < chunks) {
    pool.Average(
        item / pool.bins(), item % pool.bins(), means,
        [&](int64_t run, int32_t position, int32_t pixel, float weight) {
          const int64_t plane = (run * pool.problem.positions() + position) * pool.pixels();
          AddScaled<T>(means, weight, LoadReadOnly(pool.planes + (plane + pixel) * chunks + chunk));
        });
  }

  SharedMemory<ResultExchange<T>>().Swap(means);
  item = first_item + threadIdx.x % kBlockItems;
  const auto channels =
      pool.segments.template ChannelsOf<T>(first_chunk + threadIdx.x / kBlockItems);
  const int64_t first = item / pool.bins() * pool.segments.channels + channels.first;
  ORTDEFORM_UNROLL
  for (int i = 0; i < kChunkValues<T>; ++i) {
    if (i < channels.count && item < pool.items()) {
      pool.output[(first + i) * pool.bins() + item % pool.bins()] = T(means[i]);
    }
  }
}

// One thread for each output, where a copy would cost more than it saves.
template <class T, class Problem>
__global__ void __launch_bounds__(kThreads, 3) PoolInPlace(const PoolArguments<T, Problem> pool) {
  if (GlobalThread() >= pool.outputs()) return;
  Unravel<int64_t> index{GlobalThread()};
  const int32_t bin = index.Take(pool.bins()), channel = index.Take(pool.segments.channels);
  float mean[1] = {};
  pool.Average(index.rest, bin, mean,
               [&](int64_t run, int32_t position, int32_t pixel, float weight) {
                 const int64_t plane =
                     (run * pool.segments.channels + channel) * pool.problem.positions() + position;
                 mean[0] = fmaf(weight, float(pool.x[plane * pool.pixels() + pixel]), mean[0]);
               });
  pool.output[GlobalThread()] = T(mean[0]);
}

}  // namespace

template <class Problem>
void Pool(Context& context, const Problem& problem, const Inputs& inputs, void* output) {
  const DeviceScope scope(context.device);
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
           CeilDiv(pool.items(), kBlockItems) * pool.segments.lines(), sizeof(ResultExchange<T>),
           pool);
  });
}

template void Pool(Context&, const RoiPoolProblem&, const Inputs&, void*);
template void Pool(Context&, const PsRoiPoolProblem&, const Inputs&, void*);

}  // namespace ortdeform::cuda
