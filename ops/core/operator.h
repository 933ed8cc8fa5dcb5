// A node joined to one back end's kernel: all that a host's adapter needs to run it.
#pragma once

#include <functional>

#include "core/attributes.h"
#include "core/check.h"

namespace ortdeform {

template <class Kernel>
class Operator {
 public:
  using Node = typename Kernel::Node;
  static constexpr size_t kInputCount = std::size(Node::kInputs);
  static_assert(kInputCount <= kMaxInputs);
  // Gives memory for an output of this shape and of X's type.
  using MakeOutput = std::function<void*(const Shape&)>;

  // `constants` holds the inputs that will be the same in every run.
  template <class... Setup>
  Operator(const Attributes& attributes, const Inputs& constants, Setup&&... setup)
      : node_(attributes), kernel_(node_, Typed(constants), std::forward<Setup>(setup)...) {}

  auto Validate(const Inputs& inputs) const {
    for (size_t i = 0; i < kInputCount; ++i) {
      const InputSchema& input = Node::kInputs[i];
      if (!inputs[i] && input.presence == Presence::kRequired) Refuse(input.name, " is missing");
    }
    return node_.Validate(Typed(inputs));
  }

  // Many threads may run one operator at once.
  template <class Context>
  void Run(Context& context, const Inputs& inputs, const MakeOutput& make_output) const {
    const auto problem = Validate(inputs);
    const Shape shape = problem.output_shape();
    ExpectCountable(shape);
    void* const output = make_output(shape);
    if (ElementCount(shape) > 0) kernel_.Run(context, problem, inputs, output);
  }

 private:
  static const Inputs& Typed(const Inputs& inputs) {
    for (size_t i = 0; i < kInputCount; ++i) {
      if (inputs[i]) ExpectType(Node::kInputs[i], inputs[i]->type, inputs[0]);
    }
    return inputs;
  }

  Node node_;
  Kernel kernel_;
};

template <class T>
struct TypeTag {
  using Type = T;
};

}  // namespace ortdeform
