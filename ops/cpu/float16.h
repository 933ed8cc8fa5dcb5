// The kernels compute in float32. These carry float16 tensors to them and back.
#pragma once

#include "core/tensor.h"
#include "cpu/context.h"
#include "cpu/isa.h"

namespace ortdeform::cpu {

// A node's inputs as float32. One in float16 is widened when it is first asked for.
class FloatInputs {
 public:
  FloatInputs(Context& context, Isa isa, const Inputs& inputs)
      : context_(context), isa_(isa), inputs_(inputs) {}

  // Null for an input that was left out.
  const float* operator[](size_t index);

 private:
  Context& context_;
  Isa isa_;
  const Inputs& inputs_;
  std::array<Buffer<float>, kMaxInputs> widened_;
};

void NarrowToFloat16(Context& context, Isa isa, const float* from, void* to, int64_t count);

}  // namespace ortdeform::cpu
