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
  // Gives memory for an output of this shape and of X's type.
  using MakeOutput = std::function<void*(const Shape&)>;

  // `constants` holds the inputs that will be the same in every run.
  template <class... Setup>
  Operator(const Attributes& attributes, const Inputs& constants, Setup&&... setup)
      : node_(attributes), kernel_(node_, constants, std::forward<Setup>(setup)...) {}

  // Many threads may run one operator at once.
  template <class Context>
  void Run(Context& context, const Inputs& inputs, const MakeOutput& make_output) const {
    ExpectInputs<Node>(inputs);
    const auto problem = node_.Validate(inputs);
    const Shape shape = problem.output_shape();
    ExpectCountable(shape);
    void* const output = make_output(shape);
    if (ElementCount(shape) > 0) kernel_.Run(context, problem, inputs, output);
  }

 private:
  Node node_;
  Kernel kernel_;
};

template <class T>
struct TypeTag {
  using Type = T;
};

}  // namespace ortdeform
