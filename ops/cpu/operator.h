// A node joined to its CPU kernel: all that a host's adapter needs to run it.
#pragma once

#include "core/attributes.h"
#include "core/check.h"
#include "cpu/deform_conv.h"
#include "cpu/float16.h"
#include "cpu/pooling.h"

namespace ortdeform::cpu {

template <class Kernel>
class Operator {
 public:
  using Node = typename Kernel::Node;
  // Gives memory for an output of this shape and of X's type.
  using MakeOutput = std::function<void*(const Shape&)>;

  // `constants` holds the inputs that will be the same in every run.
  Operator(const Attributes& attributes, const Inputs& constants)
      : isa_(ChosenIsa()), node_(attributes), kernel_(isa_, node_, constants) {}

  // Many threads may run one operator at once.
  void Run(Context& context, const Inputs& inputs, const MakeOutput& make_output) const {
    ExpectInputs<Node>(inputs);
    const auto problem = node_.Validate(inputs);
    const Shape shape = problem.output_shape();
    void* const output = make_output(shape);
    const int64_t count = ElementCount(shape);
    if (count == 0) return;

    FloatInputs floats(context, isa_, inputs);
    if (inputs[0]->type == DataType::kFloat32) {
      kernel_.Run(context, problem, floats, static_cast<float*>(output));
    } else {
      const Buffer<float> wide = Allocate<float>(context, count);
      kernel_.Run(context, problem, floats, wide.get());
      NarrowToFloat16(context, isa_, wide.get(), output, count);
    }
  }

 private:
  Isa isa_;
  Node node_;
  Kernel kernel_;
};

template <class T>
struct TypeTag {
  using Type = T;
};

// Calls `visit` with a TypeTag for each operator.
template <class Visit>
void ForEachOperator(Visit visit) {
  visit(TypeTag<Operator<ConvKernel>>{});
  visit(TypeTag<Operator<PoolingKernel<DeformRoIPool>>>{});
  visit(TypeTag<Operator<PoolingKernel<DeformPSRoIPool>>>{});
}

}  // namespace ortdeform::cpu
