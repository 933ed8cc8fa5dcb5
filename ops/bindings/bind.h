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
inline Tensor ToTensor(const py::object& array, const char* protocol) {
  static const std::map<std::string, DataType> kTypes{{"<f4", DataType::kFloat32},
                                                      {"<f2", DataType::kFloat16},
                                                      {"<i8", DataType::kInt64},
                                                      {"|b1", DataType::kBool}};
  const py::dict fields = array.attr(protocol);
  const auto type = fields["typestr"].cast<std::string>();
  if (!kTypes.count(type)) Refuse("an array is ", type, ", which no operator takes");
  if (fields.contains("strides") && !fields["strides"].is_none())
    Refuse("an array is not contiguous");
  return {reinterpret_cast<const void*>(py::tuple(fields["data"])[0].cast<uintptr_t>()),
          fields["shape"].cast<Shape>(), kTypes.at(type)};
}

// An operator on arrays. It may pack its constants, so each run must bring those very ones.
template <class Operator>
class OnArrays : public Operator {
 public:
  using Node = typename Operator::Node;

  template <class... Setup>
  OnArrays(const char* protocol, const AttributeMap& attributes, const Arrays& constants,
           Setup... setup)
      : Operator(ToAttributes(attributes), ToInputs(constants, protocol), std::move(setup)...),
        protocol_(protocol),
        kept_(constants),
        constants_(ToInputs(constants, protocol)) {}

  // Returns the array that empty(shape, type name) made for the output.
  template <class Context>
  py::object Call(Context& context, const Arrays& arrays, const py::function& empty) const try {
    const Inputs inputs = ToInputs(arrays, protocol_);
    py::object output;
    for (size_t i = 0; i < kept_.size(); ++i) {
      if (constants_[i] && !(inputs[i] == constants_[i])) {
        Refuse(Node::kInputs[i].name, " is not the constant that was given at first");
      }
    }
    this->Run(context, inputs, [&](const Shape& shape) {
      output = empty(shape, Describe(inputs[0]->type));
      return const_cast<void*>(ToTensor(output, protocol_).data);
    });
    return output;
  } catch (const std::invalid_argument& error) {
    Refuse(Node::kName, ": ", error.what());
  }

  static Inputs ToInputs(const Arrays& arrays, const char* protocol) {
    ExpectWithin("the number of inputs", arrays.size(), 0, Operator::kInputCount);
    Inputs inputs;
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (!arrays[i].is_none()) inputs[i] = ToTensor(arrays[i], protocol);
    }
    return inputs;
  }

 private:
  const char* protocol_;
  Arrays kept_;  // Or another array could take a constant's address.
  Inputs constants_;
};

void BindCpu(py::module_& module);
void BindCuda(py::module_& module);

}  // namespace ortdeform::bindings
