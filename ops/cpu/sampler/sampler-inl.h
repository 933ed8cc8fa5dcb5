// Bilinear samples of a framed map: locating a tile's from their coordinates, and blending them.
#if defined(ORTDEFORM_CPU_SAMPLER_SAMPLER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_SAMPLER_SAMPLER_INL_H
#undef ORTDEFORM_CPU_SAMPLER_SAMPLER_INL_H
#else
#define ORTDEFORM_CPU_SAMPLER_SAMPLER_INL_H
#endif

#include "cpu/sampler/framed_map-inl.h"
#include "cpu/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

// A FramedSample for each pixel of a tile.
struct alignas(kAlignment) Samples {
  int32_t pixel[kTilePixels];
  float top_left[kTilePixels], top_right[kTilePixels];
  float bottom_left[kTilePixels], bottom_right[kTilePixels];
};

// Along one axis, sample i lies at origins[i] + reach + offsets[i].
struct Coordinates {
  const float* origins;
  float reach;
  const float* offsets;

  float operator[](int64_t i) const { return origins[i] + reach + offsets[i]; }
};

// The compiler vectorises this loop, which lets the border rule stay in `core`.
inline HWY_NOINLINE void LocateSamples(Frame frame, int64_t count, Coordinates ys, Coordinates xs,
                                       const float* scales, Samples* HWY_RESTRICT samples) {
  for (int64_t i = 0; i < count; ++i) {
    const FramedSample sample = Locate(frame, ys[i], xs[i], scales[i]);
    samples->pixel[i] = sample.pixel;
    samples->top_left[i] = sample.top_left;
    samples->top_right[i] = sample.top_right;
    samples->bottom_left[i] = sample.bottom_left;
    samples->bottom_right[i] = sample.bottom_right;
  }
}

// Samples the slab for pixel `i` of a tile. Lanes past the slab's channels hold junk.
template <class D, size_t kVectors>
HWY_INLINE void Blend(D d, const SlabPlane<float>& plane, const Samples& at, int64_t i,
                      hn::Vec<D> (&sample)[kVectors]) {
  const float* top = plane.values + at.pixel[i] * plane.channels;
  const float* bottom = top + plane.row_values;
  const auto top_left = hn::Set(d, at.top_left[i]), top_right = hn::Set(d, at.top_right[i]);
  const auto bottom_left = hn::Set(d, at.bottom_left[i]);
  const auto bottom_right = hn::Set(d, at.bottom_right[i]);
  HWY_UNROLL(4)
  for (size_t v = 0; v < kVectors; ++v) {
    const size_t left = v * hn::Lanes(d), right = left + plane.channels;
    auto sum = hn::Mul(top_left, hn::LoadU(d, top + left));
    sum = hn::MulAdd(top_right, hn::LoadU(d, top + right), sum);
    sum = hn::MulAdd(bottom_left, hn::LoadU(d, bottom + left), sum);
    sample[v] = hn::MulAdd(bottom_right, hn::LoadU(d, bottom + right), sum);
  }
}

// One slab at one tap, for each pixel of a tile.
template <class Value>
struct Blends {
  SlabPlane<Value> plane;
  const Samples& at;
};

template <int64_t kStride, size_t kVectors, class D>
HWY_NOINLINE void BlendRowsBy(D d, const SlabPlane<float> plane, const Samples& at, int64_t pixels,
                              float* HWY_RESTRICT rows) {
  for (int64_t i = 0; i < pixels; ++i, rows += kStride) {
    hn::Vec<D> sample[kVectors];
    Blend(d, plane, at, i, sample);
    for (size_t v = 0; v < kVectors; ++v) hn::StoreU(sample[v], d, rows + v * hn::Lanes(d));
  }
}

// Fills rows that lie kStride floats apart, and leaves up to a vector of junk after each.
template <int64_t kStride>
HWY_INLINE void BlendRows(const Blends<float>& blends, int64_t pixels, float* rows) {
  SlabPlane<float> part = blends.plane;
  for (int64_t c = 0; c < part.channels; c += kSlabChannels) {
    part.values = blends.plane.values + c;
    WithVectorsFor(part.channels - c, [&](auto d, auto vectors) HWY_ATTR {
      BlendRowsBy<kStride, decltype(vectors)::value>(d, part, blends.at, pixels, rows + c);
    });
  }
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
