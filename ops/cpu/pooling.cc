// A bin's samples form a grid, so their weights merge into one for each row and one for each
// column of the map. The bin is then a small weighted sum, which all of a class's channels share.
#include "cpu/pooling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/pooling.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// The rows, or the columns, that a bin reads.
class MergedAxis {
 public:
  struct Line {
    int64_t start;  // In floats, within a plane.
    float weight;
  };

  MergedAxis(Context& context, int32_t length, int32_t max_samples, int64_t line_stride)
      : length_(length), stride_(line_stride), lines_(Allocate<Line>(context, 2 * max_samples)) {}

  // Returns how many of the samples are inside.
  template <Border kBorder>
  HWY_INLINE int32_t Merge(const AxisSamples& samples) {
    Line* end = lines_.get();
    int32_t last_low = -2;
    const int32_t inside = samples.ForEachInside<kBorder>(length_, [&](Neighbours pair) HWY_ATTR {
      if (pair.low != last_low) {
        if (pair.low != last_low + 1) *end++ = {pair.low * stride_, 0.0f};
        *end++ = {pair.high * stride_, 0.0f};
        last_low = pair.low;
      }
      end[-2].weight += 1.0f - pair.fraction;
      end[-1].weight += pair.fraction;
    });
    end_ = end;
    return inside;
  }

  const Line* begin() const { return lines_.get(); }
  const Line* end() const { return end_; }

 private:
  int32_t length_;
  int64_t stride_;
  Buffer<Line> lines_;
  const Line* end_ = nullptr;
};

// About how many pixels all bins read, for one channel.
template <class Problem>
double PixelsRead(const Problem& problem, const float* rois) {
  const auto lines = [](const BoxAxis& axis, float length) {
    return std::fmax(std::fmin(std::fmin(2 * axis.samples, std::abs(axis.bin_size) + 2), length),
                     0);
  };
  double pixels = 0;
  for (int64_t index = 0; index < problem.rois; ++index) {
    const Box box = problem.BoxOf(Roi::At(rois, index));
    pixels += lines(box.y, problem.map.height) * lines(box.x, problem.map.width);
  }
  return pixels * problem.bins_y * problem.bins_x;
}

// The map, as one plane for each image, class and position: in place, or copied to channels-last.
class Planes {
 public:
  template <class Problem>
  Planes(Context& context, const Problem& problem, const PoolingTensors& tensors)
      : channels_(problem.class_channels()),
        positions_(problem.positions()),
        pixels_(int64_t{problem.map.height} * problem.map.width),
        x_(tensors.x) {
    if (IsWorthChannelsLast(problem, PixelsRead(problem, tensors.rois)))
      Copy(context, problem.map.batch * problem.classes() * positions_);
  }

  bool channels_last() const { return copy_ != nullptr; }
  int64_t pixel_stride() const { return channels_last() ? channels_ : 1; }
  int64_t channel_stride() const { return channels_last() ? 1 : positions_ * pixels_; }

  int64_t run_floats() const { return channels_ * positions_ * pixels_; }

  // `run` counts the classes of all images.
  const float* At(int64_t run, int64_t position) const {
    return channels_last() ? CopyOf(run, position) : InPlace(run, position);
  }

 private:
  const float* InPlace(int64_t run, int64_t position) const {
    return x_ + (run * channels_ * positions_ + position) * pixels_;
  }
  float* CopyOf(int64_t run, int64_t position) const {
    return copy_.get() + (run * positions_ + position) * pixels_ * channels_;
  }

  void Copy(Context& context, int64_t planes) {
    const int64_t floats = planes * pixels_ * channels_;
    copy_ = Allocate<float>(context, floats + kLanes);
    std::fill_n(copy_.get() + floats, kLanes, 0.0f);
    constexpr int64_t kBandPixels = 512;
    const int64_t bands = CeilDiv(pixels_, kBandPixels);
    ParallelFor(context, planes * bands, [&](int64_t task) HWY_ATTR {
      const int64_t run = task / bands / positions_, position = task / bands % positions_;
      const int64_t first = task % bands * kBandPixels;
      Transpose(InPlace(run, position) + first, positions_ * pixels_, channels_,
                std::min(kBandPixels, pixels_ - first), CopyOf(run, position) + first * channels_,
                channels_);
    });
  }

  int64_t channels_, positions_, pixels_;
  const float* x_;
  Buffer<float> copy_;
};

// Pools one class of one RoI at a time or, where those are too few for the threads, one of `parts`
// parts of its channels.
template <class Problem>
class RoiWorker {
 public:
  RoiWorker(Context& context, const Problem& problem, const PoolingTensors& tensors,
            const Planes& planes, int64_t parts)
      : problem_(problem),
        tensors_(tensors),
        planes_(planes),
        parts_(parts),
        bins_(problem.bins_y * problem.bins_x),
        padded_channels_(RoundUp(CeilDiv(problem.class_channels(), parts), kLanes)),
        rows_(context, problem.map.height, problem.MaxSamples(problem.map.height),
              problem.map.width * planes.pixel_stride()),
        columns_(context, problem.map.width, problem.MaxSamples(problem.map.width),
                 planes.pixel_stride()),
        column_samples_(Allocate<Neighbours>(context, problem.MaxSamples(problem.map.width))),
        means_(Allocate<float>(context, bins_ * padded_channels_)) {}

  // RoIs vary fastest, so that a class's planes stay in cache.
  HWY_FLATTEN void Run(int64_t task) {
    const Problem problem = problem_;
    const int64_t index = task % problem.rois, part = task / problem.rois % parts_;
    const int64_t k = task / problem.rois / parts_, all_channels = problem.class_channels();
    const int64_t first_channel = all_channels * part / parts_;
    channels_ = all_channels * (part + 1) / parts_ - first_channel;
    float* const output =
        tensors_.output + ((index * problem.classes() + k) * all_channels + first_channel) * bins_;
    const Roi roi = Roi::At(tensors_.rois, index);
    if (roi.IsPadding()) return void(std::fill_n(output, channels_ * bins_, 0.0f));

    const Box box = problem.BoxOf(roi);
    const int64_t run = roi.image() * problem.classes() + k;
    const float* offsets =
        tensors_.offset ? tensors_.offset + index * problem.offsets_per_roi() : nullptr;
    if (problem.classes() > 1 && parts_ == 1) PrefetchForNext(index, k, run, output);
    float* means = means_.get();
    for (int32_t p = 0; p < problem.bins_y; ++p) {
      for (int32_t q = 0; q < problem.bins_x; ++q, means += padded_channels_) {
        const BinSamples bin = problem.Bin(box, offsets, k, p, q);
        const float* plane =
            planes_.At(run, problem.Position(p, q)) + first_channel * planes_.channel_stride();
        all_channels == 1 ? PoolOneChannel(bin, plane, means) : PoolBin(bin, plane, means);
      }
    }
    Transpose(means_.get(), padded_channels_, bins_, channels_, output, bins_);
  }

 private:
  // Going class by class leaves the hardware nothing to predict. So each task fetches the next
  // RoI's offsets and output, and its share of the next class's planes.
  HWY_INLINE void PrefetchForNext(int64_t index, int64_t k, int64_t run,
                                  const float* output) const {
    const int64_t classes = problem_.classes(), class_floats = channels_ * bins_;
    if (index + 1 < problem_.rois) {
      const int64_t class_offsets = problem_.offsets_per_roi() / classes;
      PrefetchFloats(tensors_.offset + ((index + 1) * classes + k) * class_offsets, class_offsets);
      PrefetchFloats(output + classes * class_floats, class_floats);
    }
    const int64_t share = planes_.run_floats() / problem_.rois;
    if (k + 1 < classes && share < kScatteredReadCost * kTypicalBinPixels * class_floats) {
      PrefetchFloats(planes_.At(run + 1, 0) + index * share, share);
    }
  }

  // With nothing to share the merged weights, their unpredictable branches cost more than they
  // save.
  HWY_INLINE void PoolOneChannel(const BinSamples& bin, const float* plane, float* mean) {
    const FeatureMap map = problem_.map;
    Neighbours* const first = column_samples_.get();
    Neighbours* end = first;
    const int32_t columns =
        bin.x.ForEachInside<Problem::kBorder>(map.width, [&](Neighbours x) HWY_ATTR { *end++ = x; });
    float sum = 0.0f;
    const int32_t rows =
        bin.y.ForEachInside<Problem::kBorder>(map.height, [&](Neighbours y) HWY_ATTR {
          const float *top = plane + y.low * map.width, *bottom = plane + y.high * map.width;
          float top_sum = 0.0f, bottom_sum = 0.0f;
          for (const Neighbours* x = first; x != end; ++x) {
            const float left = 1.0f - x->fraction, right = x->fraction;
            top_sum += left * top[x->low] + right * top[x->high];
            bottom_sum += left * bottom[x->low] + right * bottom[x->high];
          }
          sum += (1.0f - y.fraction) * top_sum + y.fraction * bottom_sum;
        });
    *mean = sum * ScaleOf<Problem>(bin, rows, columns);
  }

  HWY_INLINE void PoolBin(const BinSamples& bin, const float* plane, float* means) {
    const int32_t rows = rows_.Merge<Problem::kBorder>(bin.y);
    const int32_t columns = columns_.Merge<Problem::kBorder>(bin.x);
    const float scale = ScaleOf<Problem>(bin, rows, columns);
    if (planes_.channels_last()) {
      for (int64_t first = 0; first < channels_; first += kSlabChannels) {
        WithVectorsFor(channels_ - first, [&](auto d, auto vectors) HWY_ATTR {
          Sum<decltype(vectors)::value>(d, plane + first, hn::Lanes(d), scale, means + first);
        });
      }
      return;
    }
    const hn::CappedTag<float, 1> single;
    const int64_t stride = planes_.channel_stride();
    constexpr int64_t kAtOnce = 8;
    int64_t c = 0;
    for (; c + kAtOnce <= channels_; c += kAtOnce) {
      Sum<kAtOnce>(single, plane + c * stride, stride, scale, means + c);
    }
    for (; c < channels_; ++c) Sum<1>(single, plane + c * stride, stride, scale, means + c);
  }

  // The bin's scaled sums for kVectors vectors of channels, which lie `stride` floats apart.
  template <size_t kVectors, class D>
  HWY_INLINE void Sum(D d, const float* plane, int64_t stride, float scale, float* means) const {
    hn::Vec<D> sums[kVectors];
    for (auto& sum : sums) sum = hn::Zero(d);
    for (const MergedAxis::Line& row : rows_) {
      for (const MergedAxis::Line& column : columns_) {
        const float* pixel = plane + row.start + column.start;
        const auto weight = hn::Set(d, row.weight * column.weight);
        for (size_t v = 0; v < kVectors; ++v) {
          sums[v] = hn::MulAdd(weight, hn::LoadU(d, pixel + v * stride), sums[v]);
        }
      }
    }
    for (size_t v = 0; v < kVectors; ++v) {
      hn::StoreU(hn::Mul(sums[v], hn::Set(d, scale)), d, means + v * hn::Lanes(d));
    }
  }

  const Problem& problem_;
  const PoolingTensors& tensors_;
  const Planes& planes_;
  int64_t parts_, bins_, padded_channels_;
  int64_t channels_ = 0;  // Those of the present task.
  MergedAxis rows_, columns_;
  Buffer<Neighbours> column_samples_;
  Buffer<float> means_;  // [bin][channel], for one class.
};

template <class Problem>
void PoolRois(Context& context, const Problem& problem, const PoolingTensors& tensors) {
  const Planes planes(context, problem, tensors);
  const int64_t whole_tasks = problem.classes() * problem.rois;
  const int64_t parts = std::min(CeilDiv(context.expected_threads, whole_tasks),
                                 CeilDiv(problem.class_channels(), kLanes));
  RunWorkers<RoiWorker<Problem>>(context, whole_tasks * parts, problem, tensors, planes, parts);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortdeform::cpu {

void Pool(Context& context, Isa isa, const RoiPoolProblem& problem, const PoolingTensors& tensors) {
  ORTDEFORM_FOR_ISA(isa, PoolRois<RoiPoolProblem>)(context, problem, tensors);
}

void Pool(Context& context, Isa isa, const PsRoiPoolProblem& problem,
          const PoolingTensors& tensors) {
  ORTDEFORM_FOR_ISA(isa, PoolRois<PsRoiPoolProblem>)(context, problem, tensors);
}

}  // namespace ortdeform::cpu
#endif
