// The activations that a layer may apply as it stores. NaN stays NaN.
#if defined(ORTDEFORM_CPU_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_ACTIVATION_INL_H
#undef ORTDEFORM_CPU_ACTIVATION_INL_H
#else
#define ORTDEFORM_CPU_ACTIVATION_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include "core/fused_layers.h"
#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

using Floats = hn::Vec<Full>;

HWY_INLINE Floats Splat(float value) { return hn::Set(Full(), value); }

HWY_INLINE Floats Relu(Floats x) { return hn::IfThenZeroElse(hn::Lt(x, Splat(0)), x); }

HWY_INLINE Floats Relu6(Floats x) { return hn::IfThenElse(hn::Gt(x, Splat(6)), Splat(6), Relu(x)); }

HWY_INLINE Floats Silu(Floats x) {
  const Floats rise = hn::Exp(Full(), hn::Min(hn::Neg(x), Splat(80)));
  return hn::Div(hn::IfThenZeroElse(hn::Lt(x, Splat(-80)), x), hn::Add(rise, Splat(1)));
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, good to 8e-8.
HWY_INLINE Floats Gelu(Floats x) {
  const Floats distance = hn::Min(hn::Abs(x), Splat(12));
  const Floats t = hn::Div(Splat(1), hn::MulAdd(distance, Splat(0.2316419f), Splat(1)));
  Floats series = Splat(0.530702714f);
  for (float term : {-0.726576014f, 0.710706871f, -0.142248368f, 0.127414796f}) {
    series = hn::MulAdd(series, t, Splat(term));
  }
  const Floats bell = hn::Exp(Full(), hn::Mul(hn::Mul(distance, distance), Splat(-0.5f)));
  return hn::NegMulAdd(hn::Mul(distance, t), hn::Mul(series, bell), Relu(x));
}

// Calls body(function of a vector), so that the choice lies outside its loops.
template <class Body>
HWY_INLINE void WithActivation(const FusedActivation& activation, const Body& body) {
  switch (activation.kind) {
    case FusedActivation::kNone:
      return body([](Floats x) HWY_ATTR { return x; });
    case FusedActivation::kRelu:
      return body([](Floats x) HWY_ATTR { return Relu(x); });
    case FusedActivation::kLeakyRelu:
      return body([slope = activation.slope](Floats x) HWY_ATTR {
        return hn::IfNegativeThenElse(x, hn::Mul(x, Splat(slope)), x);
      });
    case FusedActivation::kRelu6:
      return body([](Floats x) HWY_ATTR { return Relu6(x); });
    case FusedActivation::kHardSwish:
      return body([](Floats x) HWY_ATTR {
        return hn::Mul(x, hn::Mul(Relu6(hn::Add(x, Splat(3))), Splat(1 / 6.0f)));
      });
    case FusedActivation::kSilu:
      return body([](Floats x) HWY_ATTR { return Silu(x); });
    case FusedActivation::kGelu:
      return body([](Floats x) HWY_ATTR { return Gelu(x); });
  }
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
