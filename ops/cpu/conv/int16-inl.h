// The matrix product's arithmetic in 16-bit integers, two to a word.
//
// Samples are made in float32. When a panel is sealed, each pixel's are scaled to one norm and
// rounded. A panel's sums are exact in 32 bits, and are then scaled back and added as floats.
#if defined(ORTDEFORM_CPU_CONV_INT16_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_INT16_INL_H
#undef ORTDEFORM_CPU_CONV_INT16_INL_H
#else
#define ORTDEFORM_CPU_CONV_INT16_INL_H
#endif

#include "cpu/conv/int16_weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

class alignas(kAlignment) Int16Panel {
 public:
  void Add(const Copies& copies, int64_t filled) {
    if (filled == 0) piece_count_ = 0;
    pieces_[piece_count_++] = copies;
  }

  // All of a panel's blends become one piece.
  void Add(const Blends<float>& blends, int64_t pixels, int64_t filled) {
    BlendRows<kRowFloats>(blends, pixels, blends_[0] + filled);
    if (filled == 0) {
      for (int32_t i = 0; i < kTilePixels; ++i) blend_rows_[i] = i < pixels ? i : -1;
    }
    Add({blends_[0], kRowFloats, filled + blends.plane.channels, blend_rows_}, 0);
  }

  // Each of the `values` of a pixel is first multiplied by its gain.
  HWY_NOINLINE SealedPanel<int32_t> Seal(int64_t pixels, const float* gains, int64_t values) {
    const int64_t words = WordsFor(values);
    for (int64_t first = 0; first < pixels; first += kMicroPixels) {
      float squares[kMicroPixels], factors[kMicroPixels];
      Gather(first, gains, squares);
      for (int p = 0; p < kMicroPixels; ++p) {
        if (values < 2 * words) {
          for (int v = 0; v < 2; ++v) hn::StoreU(Splat(0), Full(), rows_[p] + values + v * kLanes);
        }
        factors[p] = Normalise(rows_[p], 2 * words, squares[p], steps_[first + p]);
      }
      for (int64_t word = 0; word < words; word += kLanes) {
        HWY_UNROLL(6)
        for (int p = 0; p < kMicroPixels; ++p) {
          const float* low = rows_[p] + 2 * word;
          hn::Store(RoundToPairs(hn::Load(Full(), low), hn::Load(Full(), low + kLanes),
                                 Splat(factors[p])),
                    Words(), words_[first + p] + word);
        }
      }
    }
    return {words_[0], words, steps_};
  }

 private:
  // The slack takes overruns, and keeps rows in different cache sets.
  static constexpr int64_t kRowFloats = kPanelValues + 48;

  // Fills `rows_` for the pixels from `first`, and sums each one's squares.
  HWY_INLINE void Gather(int64_t first, const float* gains, float (&squares)[kMicroPixels]) {
    Floats sums[kMicroPixels];
    for (Floats& sum : sums) sum = Splat(0);
    int64_t filled = 0;
    for (const Copies* piece = pieces_; piece != pieces_ + piece_count_; ++piece) {
      const float* sources[kMicroPixels];
      for (int p = 0; p < kMicroPixels; ++p) sources[p] = piece->Row(first + p);
      ForEachVector(piece->channels, [&](int64_t c, auto load, auto) HWY_ATTR {
        const Floats gain = load(gains + filled + c);
        HWY_UNROLL(6)
        for (int p = 0; p < kMicroPixels; ++p) {
          const Floats value = hn::Mul(load(sources[p] + c), gain);
          sums[p] = hn::MulAdd(value, value, sums[p]);
          hn::StoreU(value, Full(), rows_[p] + filled + c);
        }
      });
      filled += piece->channels;
    }
    HWY_UNROLL(6)
    for (int p = 0; p < kMicroPixels; ++p) squares[p] = hn::ReduceSum(Full(), sums[p]);
  }

  // Returns what brings the row to its norm, and sets what undoes that.
  static HWY_INLINE float Normalise(float* row, int64_t count, float squares, float& step) {
    if (HWY_UNLIKELY(!(squares > 1e-24f && squares < 1e36f))) {
      step = NormaliseExtreme(row, count);
      return 1;
    }
    const float norm = hn::GetLane(hn::Sqrt(hn::Set(hn::CappedTag<float, 1>(), squares)));
    step = norm * (1 / (kSampleNorm * kStepShift));
    return kSampleNorm / norm;
  }

  // For a row whose squares float32 cannot hold. One that is not finite gets NaN as its step.
  static HWY_NOINLINE float NormaliseExtreme(float* row, int64_t count) {
    const Full d;
    auto is_zero = hn::SetMask(d, true);
    for (int64_t i = 0; i < count; i += kLanes) {
      is_zero = hn::And(is_zero, hn::Eq(hn::Load(d, row + i), Splat(0)));
    }
    if (hn::AllTrue(d, is_zero)) return 0;
    const double norm = std::sqrt(std::inner_product(
        row, row + count, row, 0.0, std::plus<double>(), std::multiplies<double>()));
    const double factor = kSampleNorm / norm;
    std::transform(row, row + count, row, [=](float value) { return float(value * factor); });
    return std::isfinite(norm) ? float(norm / (kSampleNorm * kStepShift)) : NAN;
  }

  int32_t words_[kTilePixels][kPanelStride];
  float steps_[kTilePixels];
  float rows_[kMicroPixels][kRowFloats], blends_[kTilePixels][kRowFloats];
  int32_t blend_rows_[kTilePixels];
  Copies pieces_[kPanelValues];
  int64_t piece_count_;
};

template <class Pairs>
class Int16Arithmetic {
 public:
  using Product = Pairs;
  using Panel = Int16Panel;
  static constexpr int64_t kValuesPerWord = 2;

  explicit Int16Arithmetic(const Int16Weights& packed) : packed_(packed) {}

  const Int16Weights& packed() const { return packed_; }

  static void Sample(const Blends<float>& blends, int64_t pixels, Panel& panel, int64_t filled) {
    panel.Add(blends, pixels, filled);
  }

  static void Sample(const Copies& copies, int64_t /*pixels*/, Panel& panel, int64_t filled) {
    panel.Add(copies, filled);
  }

  SealedPanel<int32_t> Seal(Panel& panel, int64_t pixels, int64_t first, int64_t values) const {
    return panel.Seal(pixels, &packed_.gains[first], values);
  }

  static void Start(const Output&, const OutputChannels&, int64_t padded, float* row) {
    std::fill_n(row, padded, 0.0f);
  }

  void Store(const Output& output, const Tile& tile, PixelRows<float> sums,
             const OutputChannels& channels) const {
    const Scaling scaling = ScalingOf(output, channels, packed_.steps.data(), 1);
    StoreTile(output, tile, sums, channels, &scaling);
  }

 private:
  const Int16Weights& packed_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
