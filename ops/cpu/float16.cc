#include "cpu/float16.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/float16.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class From, class To>
void Convert(Context& context, const From* from, To* to, int64_t count) {
  constexpr int64_t kChunk = 1 << 15;
  ParallelFor(context, CeilDiv(count, kChunk), [=](int64_t chunk) HWY_ATTR {
    const hn::ScalableTag<float> wide;
    const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
    const size_t end = std::min(count, (chunk + 1) * kChunk);
    for (size_t i = chunk * kChunk; i < end; i += hn::Lanes(wide)) {
      if constexpr (std::is_same_v<To, float>) {
        hn::StoreN(hn::PromoteTo(wide, hn::LoadN(narrow, from + i, end - i)), wide, to + i,
                   end - i);
      } else {
        hn::StoreN(hn::DemoteTo(narrow, hn::LoadN(wide, from + i, end - i)), narrow, to + i,
                   end - i);
      }
    }
  });
}

void Widen(Context& context, const void* from, float* to, int64_t count) {
  Convert(context, static_cast<const hwy::float16_t*>(from), to, count);
}

void Narrow(Context& context, const float* from, void* to, int64_t count) {
  Convert(context, from, static_cast<hwy::float16_t*>(to), count);
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortdeform::cpu {

const float* FloatInputs::operator[](size_t index) {
  const std::optional<Tensor>& input = inputs_[index];
  if (!input) return nullptr;
  if (input->type == DataType::kFloat32) return static_cast<const float*>(input->data);
  if (!widened_[index]) {
    const int64_t count = ElementCount(input->shape);
    widened_[index] = Allocate<float>(context_, count);
    ORTDEFORM_FOR_ISA(isa_, Widen)(context_, input->data, widened_[index].get(), count);
  }
  return widened_[index].get();
}

void NarrowToFloat16(Context& context, Isa isa, const float* from, void* to, int64_t count) {
  ORTDEFORM_FOR_ISA(isa, Narrow)(context, from, to, count);
}

}  // namespace ortdeform::cpu
#endif
