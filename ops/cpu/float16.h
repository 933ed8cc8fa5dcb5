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
  const Inputs& as_given() const { return inputs_; }

 private:
  Context& context_;
  Isa isa_;
  const Inputs& inputs_;
  std::array<Buffer<float>, kMaxInputs> widened_;
};

void NarrowToFloat16(Context& context, Isa isa, const float* from, void* to, int64_t count);

// Lets a float32 kernel take either type, on the instruction set chosen when it is made.
template <class Kernel>
class InFloat32 {
 public:
  using Node = typename Kernel::Node;

  InFloat32(const Node& node, const Inputs& constants)
      : isa_(ChosenIsa()), kernel_(isa_, node, constants) {}

  template <class Problem>
  void Run(Context& context, const Problem& problem, const Inputs& inputs, void* output) const {
    FloatInputs floats(context, isa_, inputs);
    if (inputs[0]->type == DataType::kFloat32) {
      return kernel_.Run(context, problem, floats, static_cast<float*>(output));
    }
    const int64_t count = ElementCount(problem.output_shape());
    const Buffer<float> wide = Allocate<float>(context, count);
    kernel_.Run(context, problem, floats, wide.get());
    NarrowToFloat16(context, isa_, wide.get(), output, count);
  }

 private:
  Isa isa_;
  Kernel kernel_;
};

}  // namespace ortdeform::cpu
