// The points of a few neighbouring sums, each field in an array of its own so that loops vectorise.
#if defined(ORTDEFORM_CPU_SAMPLER_POINT_BATCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_SAMPLER_POINT_BATCH_INL_H
#undef ORTDEFORM_CPU_SAMPLER_POINT_BATCH_INL_H
#else
#define ORTDEFORM_CPU_SAMPLER_POINT_BATCH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numeric>

#include "core/sample_sums.h"
#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

class PointBatch {
 public:
  PointBatch(Context& context, const SampleSums& sums, int64_t most_sums)
      : sums_(sums),
        capacity_(RoundUp(most_sums * sums.points, kLineValues) + kLineValues),
        reals_(Allocate<float>(context, 7 * capacity_ + sums.pixel_channels() + most_sums)),
        integers_(Allocate<int32_t>(context, 7 * capacity_)),
        corners_(Allocate<const float*>(context, 4 * capacity_)) {
    std::fill_n(zeros(), sums.pixel_channels(), 0.0f);
  }

  // Takes `count` sums of one image.
  template <class Points>
  HWY_FLATTEN void List(const Points& shared, Sum sum, int64_t count) {
    const Points points = shared;  // No store below can change a copy.
    float *const ys = reals(kY), *const xs = reals(kX), *const weights = reals(kWeight);
    int32_t *const heights = integers(kHeight), *const widths = integers(kWidth);
    int32_t* const starts = integers(kStart);
    first_head_ = sum.head, count_ = count;
    for (int64_t i = 0; i < count * sums_.points;) {
      const float* weight = points.Weights(sum);
      points.ForEach(sum, [&](Level level, float y, float x) HWY_ATTR {
        ys[i] = y, xs[i] = x, weights[i] = *weight++;
        heights[i] = level.height, widths[i] = level.width, starts[i] = level.start;
        ++i;
      });
      if (++sum.head == sums_.heads) sum.head = 0, ++sum.query;
    }
    std::fill_n(factors(), count, 1.0f);
    if (sums_.softmax) Softmax();
  }

  void Locate(const float* image, const uint8_t* padding) {
    const int64_t count = count_ * sums_.points;
    FindNeighbours(count, capacity_, reals(kY), integers(kHeight), reals(kCorners),
                   integers(kCorners));
    for (int corner = 0; corner < 4; ++corner) {
      int32_t* const pixels = integers(kCorners + corner);
      for (int64_t i = 0; padding && i < count; ++i) {
        pixels[i] = padding[std::max(pixels[i], 0)] ? Neighbourhood::kOffMap : pixels[i];
      }
      Address(count, pixels, image, static_cast<uint32_t>(sums_.pixel_channels()), zeros(),
              &corners_[corner * capacity_]);
    }
  }

  void AddUp(float* output) const {
    for (int64_t first = 0; first < sums_.channels; first += kSlabChannels) {
      const int64_t channels = std::min(kSlabChannels, sums_.channels - first);
      WithVectorsFor(channels, [&](auto d, auto vectors) HWY_ATTR {
        constexpr size_t kVectors = decltype(vectors)::value;
        const size_t last_lanes = channels - (kVectors - 1) * hn::Lanes(d);
        last_lanes == hn::Lanes(d) ? AddSlab<kVectors, false>(d, first, last_lanes, output)
                                   : AddSlab<kVectors, true>(d, first, last_lanes, output);
      });
    }
  }

 private:
  // With a line between them, the fields fall into different sets of the cache.
  static constexpr int64_t kLineValues = kAlignment / sizeof(float);

  enum Real { kY, kX, kWeight };
  enum Integer { kHeight, kWidth, kStart };
  static constexpr int kCorners = 3;  // Their weights among the reals, and pixels among integers.

  float* reals(int field) const { return &reals_[field * capacity_]; }
  int32_t* integers(int field) const { return &integers_[field * capacity_]; }
  float* zeros() const { return reals(kCorners + 4); }
  float* factors() const { return zeros() + sums_.pixel_channels(); }  // One for each sum.

  // The division waits until the sum is made.
  HWY_INLINE void Softmax() {
    const int64_t points = sums_.points;
    float* const logits = reals(kWeight);
    for (float* own = logits; own < logits + count_ * points; own += points) {
      float largest = own[0];
      for (int64_t k = 1; k < points; ++k) largest = own[k] > largest ? own[k] : largest;
      for (int64_t k = 0; k < points; ++k) own[k] -= largest;
    }
    ForEachVector(count_ * points, [=](int64_t i, auto load, auto store) HWY_ATTR {
      const Full d;
      const auto logit = load(logits + i);
      const auto is_tiny = hn::Lt(logit, hn::Set(d, -80.0f));  // It would be slow, or NaN.
      const auto power =
          hn::IfThenZeroElse(is_tiny, hn::Exp(d, hn::IfThenZeroElse(is_tiny, logit)));
      store(hn::IfThenElse(hn::IsNaN(logit), logit, power), logits + i);
    });
    for (int64_t sum = 0; sum < count_; ++sum) {
      const float* const powers = logits + sum * points;
      factors()[sum] = 1 / std::accumulate(powers, powers + points, 0.0f);
    }
  }

  // The compiler vectorises these two loops, which lets the border rule stay in `core`.
  static HWY_NOINLINE void FindNeighbours(int64_t count, int64_t capacity, const float* reals,
                                          const int32_t* levels, float* HWY_RESTRICT weights,
                                          int32_t* HWY_RESTRICT pixels) {
#if HWY_COMPILER_CLANG
#pragma clang loop vectorize(assume_safety)
#elif HWY_COMPILER_GCC
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < count; ++i) {
      const Level level{levels[i], levels[capacity + i], levels[2 * capacity + i]};
      const Neighbourhood found =
          NeighbourhoodOf(level, reals[i], reals[capacity + i], reals[2 * capacity + i]);
      HWY_UNROLL(4)
      for (int corner = 0; corner < 4; ++corner) {
        pixels[corner * capacity + i] = found.pixels[corner];
        weights[corner * capacity + i] = found.weights[corner];
      }
    }
  }

  static HWY_NOINLINE void Address(int64_t count, const int32_t* pixels, const float* image,
                                   uint32_t stride, const float* zeros,
                                   const float** HWY_RESTRICT addresses) {
    for (int64_t i = 0; i < count; ++i) {
      const bool is_real = pixels[i] >= 0;
      const uint64_t distance = uint64_t{is_real ? static_cast<uint32_t>(pixels[i]) : 0} * stride;
      addresses[i] = (is_real ? image : zeros) + distance;
    }
  }

  // A ragged slab's last vector has only `last_lanes`, and what follows them may not be X's.
  template <size_t kVectors, bool kIsRagged, class D>
  HWY_NOINLINE void AddSlab(D d, int64_t first, size_t last_lanes, float* output) const {
    constexpr size_t kChains = kVectors > 2 ? 2 : 4;  // Enough to hide a multiply-add's latency.
    const int64_t capacity = capacity_, points = sums_.points;
    const float* const weights = reals(kCorners);
    const float* const* const corners = corners_.get();
    for (int64_t sum = 0, head = first_head_; sum < count_; ++sum, output += sums_.channels) {
      const int64_t channel = head * sums_.channels + first;
      if (++head == sums_.heads) head = 0;
      hn::Vec<D> totals[kChains][kVectors];
      for (auto& chain : totals) std::fill_n(chain, kVectors, hn::Zero(d));
      for (int64_t i = sum * points; i < (sum + 1) * points; ++i) {
        HWY_UNROLL(4)
        for (size_t corner = 0; corner < 4; ++corner) {
          const float* const pixel = corners[corner * capacity + i] + channel;
          const auto weight = hn::Set(d, weights[corner * capacity + i]);
          HWY_UNROLL(4)
          for (size_t v = 0; v < kVectors; ++v) {
            const float* const from = pixel + v * hn::Lanes(d);
            const auto values = kIsRagged && v + 1 == kVectors ? hn::LoadN(d, from, last_lanes)
                                                               : hn::LoadU(d, from);
            auto& total = totals[corner % kChains][v];
            total = hn::MulAdd(weight, values, total);
          }
        }
      }
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) {
        auto total = totals[0][v];
        for (size_t chain = 1; chain < kChains; ++chain) total = hn::Add(total, totals[chain][v]);
        total = hn::Mul(total, hn::Set(d, factors()[sum]));
        float* const to = output + first + v * hn::Lanes(d);
        kIsRagged&& v + 1 == kVectors ? hn::StoreN(total, d, to, last_lanes)
                                      : hn::StoreU(total, d, to);
      }
    }
  }

  const SampleSums sums_;
  int64_t capacity_, first_head_ = 0, count_ = 0;
  Buffer<float> reals_;
  Buffer<int32_t> integers_;
  Buffer<const float*> corners_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
