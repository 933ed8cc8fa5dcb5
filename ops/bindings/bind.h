// What the bindings of the CPU and of CUDA share.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>

#include "core/operator.h"

namespace ortdeform::bindings {

namespace py = pybind11;

using AttributeMap = std::map<std::string, std::variant<int64_t, float, std::vector<int64_t>>>;
using Arrays = std::vector<py::object>;  // None for an input that is left out.

// Valid for as long as `map` is.
inline Attributes ToAttributes(const AttributeMap& map) {
  return Attributes([&map](const char* name) -> std::optional<Attributes::Value> {
    const auto found = map.find(name);
    if (found == map.end()) return std::nullopt;
    return std::visit([](const auto& value) { return Attributes::Value(value); }, found->second);
  });
}

// `protocol` is `__array_interface__` or `__cuda_array_interface__`, which have the same fields.
inline Tensor ToTensor(const py::object& array, const char* protocol, const char* name) {
  const py::dict fields = array.attr(protocol);
  const auto type = fields["typestr"].cast<std::string>();
  if (type != "<f4" && type != "<f2") Refuse(name, " is ", type, ", expected float32 or float16");
  if (fields.contains("strides") && !fields["strides"].is_none())
    Refuse(name, " is not contiguous");
  return {reinterpret_cast<const void*>(py::tuple(fields["data"])[0].cast<uintptr_t>()),
          fields["shape"].cast<Shape>(), type == "<f4" ? DataType::kFloat32 : DataType::kFloat16};
}

template <class Node>
Inputs ToInputs(const Arrays& arrays, const char* protocol) {
  ExpectWithin("the number of inputs", arrays.size(), 0, Node::kInputs.size());
  Inputs inputs;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i].is_none()) inputs[i] = ToTensor(arrays[i], protocol, Node::kInputs[i]);
  }
  return inputs;
}

// Puts the operator's name in front of a refusal.
template <class Node, class Body>
auto Naming(const Body& body) {
  try {
    return body();
  } catch (const std::invalid_argument& error) {
    Refuse(Node::kName, ": ", error.what());
  }
}

// Runs an operator, and returns the array that empty(shape, type name) made for its output.
template <class Operator, class Context>
py::object Run(const Operator& op, Context& context, const Arrays& arrays, const char* protocol,
               const py::function& empty) {
  const Inputs inputs = ToInputs<typename Operator::Node>(arrays, protocol);
  py::object output;
  op.Run(context, inputs, [&](const Shape& shape) {
    output = empty(shape, Name(inputs[0]->type));
    return const_cast<void*>(ToTensor(output, protocol, "the output").data);
  });
  return output;
}

void BindCpu(py::module_& module);
void BindCuda(py::module_& module);

}  // namespace ortdeform::bindings
