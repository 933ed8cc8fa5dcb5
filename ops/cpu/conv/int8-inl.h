// The matrix product's arithmetic in integers.
//
// The framed copy has 16 bits. A blend of it is rounded to a byte, and four bytes make a word of
// the panel. Sums are exact in 32 bits, and are scaled back to float32 as they are stored.
#if defined(ORTDEFORM_CPU_CONV_INT8_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_INT8_INL_H
#undef ORTDEFORM_CPU_CONV_INT8_INL_H
#else
#define ORTDEFORM_CPU_CONV_INT8_INL_H
#endif

#include <cmath>
#include <limits>

#include "cpu/conv/gemm-inl.h"
#include "cpu/conv/range-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

class Int8Arithmetic {
 public:
  using Value = int16_t;
  using Word = int32_t;
  using Product = ByteProduct;
  using Panel = WordPanel<Word>;
  static constexpr int64_t kValuesPerWord = 4;

  static Int8Weights Pack(Context& context, Allocator& memory, const Filters& filters) {
    const ConvLayer& layer = filters.layer;
    const int64_t taps = layer.taps(), depth = filters.depth();
    const Blocks blocks(layer, depth / kValuesPerWord);
    Int8Weights packed{{SlabsFor(layer, layer.group_inputs(), kMostChannels), blocks.depth,
                        Allocate<Word>(memory, blocks.words())},
                       std::vector<float>(layer.out_channels),
                       std::vector<int32_t>(layer.out_channels)};
    ParallelFor(context, blocks.count, [&](int64_t index) HWY_ATTR {
      const Blocks::Block block = blocks.At(index);
      Word* const words = packed.values.get() + block.first_weight;
      std::fill_n(words, blocks.depth * block.padded_channels, 0);
      std::vector<int8_t> filter(depth);
      for (int64_t i = 0, channel = block.first_channel; i < block.channels; ++i, ++channel) {
        packed.steps[channel] =
            QuantizeFilter(filters.values + channel * depth, depth, filter.data());
        packed.sums[channel] = std::accumulate(filter.begin(), filter.end(), 0);
        Word* word = words + i;
        const int8_t* source = filter.data();
        for (auto [slab, end] = SlabsOf(packed.slabs, layer, block.group); slab != end; ++slab) {
          for (int64_t tap = 0; tap < taps; ++tap) {
            for (int64_t c = 0; c < slab->channels; c += 4, word += block.padded_channels) {
              const int8_t* first = source + c * taps + tap;
              const int8_t bytes[] = {first[0], first[taps], first[2 * taps], first[3 * taps]};
              hwy::CopyBytes<sizeof(Word)>(bytes, word);
            }
          }
          source += slab->channels * taps;
        }
      }
    });
    return packed;
  }

  Int8Arithmetic(const Int8Weights& packed, const SampleScale& scale)
      : packed_(packed), scale_(scale) {}

  const Int8Weights& packed() const { return packed_; }

  void CopyRow(const SlabRow& row, Value* framed) const {
    const Full d;
    const hn::Rebind<Value, Full> narrow;
    const auto factor = hn::Set(d, scale_.input_factor);
    alignas(kAlignment) float floats[2 * kLanes * kMostChannels];
    for (int64_t first = 0, pixels; first < row.pixels; first += pixels) {
      // The last piece takes the remainder too, since a thin one is slow to transpose.
      pixels = row.pixels - first < 2 * kLanes ? row.pixels - first : kLanes;
      row.Copy(first, pixels, floats);
      Value* const target = framed + first * row.channels;
      for (int64_t i = 0, count = pixels * row.channels; i < count; i += kLanes) {
        const auto scaled = hn::Mul(hn::LoadN(d, floats + i, count - i), factor);
        hn::StoreN(hn::DemoteTo(narrow, hn::NearestInt(scaled)), narrow, target + i, count - i);
      }
    }
  }

  HWY_NOINLINE void Sample(const Blends<Value>& blends, int64_t pixels, Panel& rows,
                           int64_t filled) const {
    const SlabPlane<Value> plane = blends.plane;
    const Samples& tap = blends.at;
    Word* HWY_RESTRICT panel = rows.words[0] + filled / kValuesPerWord;
    const hn::ScalableTag<Value> d;
    const hn::ScalableTag<SampleByte> bytes;
    alignas(kAlignment) Word corners[4][kTilePixels];
    const float* const weights[] = {tap.top_left, tap.top_right, tap.bottom_left, tap.bottom_right};
    for (int i = 0; i < 4; ++i) ToFractionPairs(weights[i], pixels, corners[i]);

    const auto origin = hn::Set(d, static_cast<Value>((2 * ZeroByte() + 1) * kHalfStep));
    for (int64_t i = 0; i < pixels; ++i, panel += kPanelStride) {
      const Value* top = plane.values + tap.pixel[i] * plane.channels;
      const auto corner = [&](int index) HWY_ATTR {
        return hn::BitCast(d, hn::Set(Words(), corners[index][i]));
      };
      const auto top_left = corner(0), top_right = corner(1);
      const auto bottom_left = corner(2), bottom_right = corner(3);
      const auto blend = [&](const Value* left) HWY_ATTR {
        const Value* right = left + plane.channels;
        const auto upper = hn::Add(hn::MulFixedPoint15(top_left, hn::LoadU(d, left)),
                                   hn::MulFixedPoint15(top_right, hn::LoadU(d, right)));
        const auto lower =
            hn::Add(hn::MulFixedPoint15(bottom_left, hn::LoadU(d, left + plane.row_values)),
                    hn::MulFixedPoint15(bottom_right, hn::LoadU(d, right + plane.row_values)));
        return hn::ShiftRight<kFractionBits>(hn::Add(hn::Add(upper, origin), lower));
      };
      for (int64_t c = 0; c < plane.channels; c += kBytes) {
        hn::StoreU(hn::OrderedDemote2To(bytes, blend(top + c), blend(top + c + kBytes / 2)), bytes,
                   reinterpret_cast<SampleByte*>(panel) + c);
      }
    }
  }

  static SealedPanel<Word> Seal(Panel& panel, int64_t pixels, int64_t /*first*/, int64_t values) {
    panel.ClearPast(pixels);
    return {panel.words[0], values / kValuesPerWord};
  }

  // A sum starts at what takes the zero point out of it again.
  void Start(const Output&, const OutputChannels& channels, int64_t padded, Word* row) const {
    std::fill_n(row, padded, 0);
    for (int64_t i = 0; i < channels.count; ++i) row[i] = -ZeroByte() * packed_.sums[channels[i]];
  }

  void Store(const Output& output, const Tile& tile, PixelRows<Word> sums,
             const OutputChannels& channels) const {
    auto* const floats = reinterpret_cast<float*>(sums.values);
    for (int64_t i = 0; i < tile.pixels * sums.stride; i += kLanes) {
      hn::Store(hn::ConvertTo(Full(), hn::Load(Words(), sums.values + i)), Full(), floats + i);
    }
    const Scaling scaling = ScalingOf(output, channels, packed_.steps.data(), scale_.step);
    StoreTile(output, tile, {floats, sums.stride}, channels, &scaling);
  }

 private:
  static constexpr int64_t kBytes = kValuesPerWord * kLanes;  // In a vector.
  static constexpr int64_t kMostChannels = 2 * kBytes;        // In a slab.
  static constexpr int32_t kHalfStep = 1 << (kFractionBits - 1);

  int32_t ZeroByte() const { return scale_.zero_point + std::numeric_limits<SampleByte>::min(); }

  // Returns the step. It is NaN if a weight is not finite, and then so is the whole channel.
  static float QuantizeFilter(const float* weights, int64_t count, int8_t* bytes) {
    const Range range = RangeOf(weights, count);
    const float step = std::isfinite(range.magnitudes) ? range.largest() / kLargestWeight : NAN;
    const Full d;
    const hn::Rebind<int8_t, Full> narrow;
    const auto factor = hn::Set(d, std::isnormal(step) ? 1 / step : 0.0f);
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto scaled = hn::Mul(hn::LoadN(d, weights + i, count - i), factor);
      hn::StoreN(hn::DemoteTo(narrow, hn::NearestInt(scaled)), narrow, bytes + i, count - i);
    }
    return step;
  }

  // Each fraction fills both halves of a word, because a word is broadcast by a plain load.
  void ToFractionPairs(const float* weights, int64_t pixels, Word* pairs) const {
    const Full d;
    for (int64_t i = 0; i < pixels; i += kLanes) {
      const auto scaled = hn::Mul(hn::Load(d, weights + i), hn::Set(d, scale_.corner_factor));
      const auto halves = hn::BitCast(hn::ScalableTag<Value>(), hn::NearestInt(scaled));
      hn::Store(hn::BitCast(Words(), hn::DupEven(halves)), Words(), pairs + i);
    }
  }

  const Int8Weights& packed_;
  SampleScale scale_;
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
