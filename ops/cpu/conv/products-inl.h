// What a microkernel multiplies. A word is one float, or two or four integers in an int32_t.
#if defined(ORTDEFORM_CPU_CONV_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_CONV_PRODUCTS_INL_H
#undef ORTDEFORM_CPU_CONV_PRODUCTS_INL_H
#else
#define ORTDEFORM_CPU_CONV_PRODUCTS_INL_H
#endif

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

using Words = hn::ScalableTag<int32_t>;
using WordVector = hn::Vec<Words>;

struct FloatProduct {
  using Word = float;
  using Sum = float;

  static HWY_INLINE hn::Vec<Full> Accumulate(hn::Vec<Full> samples, hn::Vec<Full> weights,
                                             hn::Vec<Full> sums) {
    return hn::MulAdd(samples, weights, sums);
  }
};

// Integer sums, which each panel's steps turn into floats.
struct PairProduct {
  using Word = int32_t;
  using Sum = float;

  static HWY_INLINE WordVector Accumulate(WordVector samples, WordVector weights, WordVector sums) {
    const hn::ScalableTag<int16_t> d;
    return hn::Add(
        sums, hn::WidenMulPairwiseAdd(Words(), hn::BitCast(d, samples), hn::BitCast(d, weights)));
  }
};

// The same in one instruction. Highway has no target for Cascade Lake's VNNI, or for AVX-VNNI.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_COMPILER_MSVC
struct VnniPairProduct : PairProduct {
  static HWY_INLINE WordVector Accumulate(WordVector samples, WordVector weights, WordVector sums) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.raw) : "x"(samples.raw), "x"(weights.raw));
#else
    asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(samples.raw), "v"(weights.raw));
#endif
    return sums;
  }
};
#else
using VnniPairProduct = PairProduct;
#endif

// x86 multiplies unsigned bytes by signed ones, and Arm signed by signed.
using SampleByte = std::conditional_t<HWY_ARCH_X86, uint8_t, int8_t>;
// Without VNNI, x86 adds two products in 16 bits. With 7-bit weights, that cannot saturate.
inline constexpr bool kAddsPairsIn16Bits = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;
inline constexpr int kLargestWeight = kAddsPairsIn16Bits ? 63 : 127;

struct ByteProduct {
  using Word = int32_t;
  using Sum = int32_t;

  static HWY_INLINE WordVector Accumulate(WordVector samples, WordVector weights, WordVector sums) {
    const auto factors = hn::BitCast(hn::ScalableTag<int8_t>(), weights);
    if constexpr (kAddsPairsIn16Bits) {
      const hn::ScalableTag<int16_t> d;
      const auto bytes = hn::BitCast(hn::ScalableTag<uint8_t>(), samples);
      const auto pairs = hn::SatWidenMulPairwiseAdd(d, bytes, factors);
      return hn::Add(sums, hn::WidenMulPairwiseAdd(Words(), pairs, hn::Set(d, 1)));
    } else {
      const auto bytes = hn::BitCast(hn::ScalableTag<SampleByte>(), samples);
      return hn::SumOfMulQuadAccumulate(Words(), bytes, factors, sums);
    }
  }
};

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
