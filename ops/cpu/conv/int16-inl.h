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

  SealedPanel<int32_t> Seal(int64_t pixels, const float* gains, int64_t values) {
    return Seal(pieces_, piece_count_, pixels, gains, values);
  }

  // Each of the `values` of a pixel is first multiplied by its gain.
  template <class Piece>
  HWY_NOINLINE SealedPanel<int32_t> Seal(const Piece* pieces, int64_t count, int64_t pixels,
                                         const float* gains, int64_t values) {
    const int64_t words = WordsFor(values), rows = RoundUp(pixels, kMicroPixels);
    for (int64_t first = 0; first < rows; first += kLanes) {
      const int64_t taken = std::min(kLanes, rows - first);
      Floats squares[kLanes];
      for (int64_t p = 0; p < kLanes; ++p) {
        squares[p] =
            p < taken ? Gather(pieces, pieces + count, first + p, gains, rows_[p]) : Splat(1);
        if (values < 2 * words) {
          for (int v = 0; v < 2; ++v) hn::StoreU(Splat(0), Full(), rows_[p] + values + v * kLanes);
        }
      }
      alignas(kAlignment) float factors[kLanes];
      Normalise(squares, 2 * words, factors, steps_ + first);
      for (int64_t p = 0; p < taken; ++p) {
        const Floats factor = Splat(factors[p]);
        for (int64_t word = 0; word < words; word += kLanes) {
          const float* low = rows_[p] + 2 * word;
          hn::Store(RoundToPairs(hn::Load(Full(), low), hn::Load(Full(), low + kLanes), factor),
                    Words(), words_[first + p] + word);
        }
      }
    }
    return {words_[0], words, steps_};
  }

 private:
  // The slack takes overruns, and keeps rows in different cache sets.
  static constexpr int64_t kRowFloats = kPanelValues + 48;
  static_assert(kTilePixels % kLanes == 0);

  // Fills one pixel's row. The result's lanes add up to its squares.
  template <class Piece>
  static HWY_INLINE Floats Gather(const Piece* piece, const Piece* end, int64_t pixel,
                                  const float* gains, float* row) {
    Floats squares = Splat(0);
    for (; piece != end; ++piece) {
      const int64_t channels = piece->channels;
      const auto read = piece->Reader(pixel);
      ForEachVector(channels, [&](int64_t c, auto load, auto) HWY_ATTR {
        const Floats value = hn::Mul(read(c, load), load(gains + c));
        squares = hn::MulAdd(value, value, squares);
        hn::StoreU(value, Full(), row + c);
      });
      gains += channels, row += channels;
    }
    return squares;
  }

  // For each of `rows_`, sets the factor that brings it to its norm, and the step that undoes that.
  HWY_INLINE void Normalise(Floats (&squares)[kLanes], int64_t count, float* factors,
                            float* steps) {
    const Full d;
    TransposeSquare(d, squares);
    for (int64_t half = kLanes / 2; half > 0; half /= 2) {
      for (int64_t i = 0; i < half; ++i) squares[i] = hn::Add(squares[i], squares[i + half]);
    }
    const Floats norms = hn::Sqrt(squares[0]);
    hn::Store(hn::Div(Splat(kSampleNorm), norms), d, factors);
    hn::Store(hn::Mul(norms, Splat(1 / (kSampleNorm * kStepShift))), d, steps);
    const auto is_usual = hn::And(hn::Gt(norms, Splat(1e-12f)), hn::Lt(norms, Splat(1e18f)));
    if (HWY_LIKELY(hn::AllTrue(d, is_usual))) return;
    hn::Store(hn::IfThenElseZero(is_usual, hn::Load(d, factors)), d, factors);
    for (int64_t p = 0; p < kLanes; ++p) {
      if (factors[p] == 0) factors[p] = 1, steps[p] = NormaliseExtreme(rows_[p], count);
    }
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
  float rows_[kLanes][kRowFloats], blends_[kTilePixels][kRowFloats];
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
