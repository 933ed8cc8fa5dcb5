// ortdeform._kernels: the plugin's operators on NumPy arrays, without ONNX Runtime.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <future>
#include <map>

#include "cpu/operator.h"

namespace ortdeform::bindings {
namespace {

namespace py = pybind11;

using AttributeMap = std::map<std::string, std::variant<int64_t, float, std::vector<int64_t>>>;
using Arrays = std::vector<std::optional<py::array>>;

class ThreadContext final : public cpu::SerialContext {
 public:
  explicit ThreadContext(int64_t threads) : threads_(ExpectWithin("threads", threads, 1, 1024)) {}

  void RunOnThreads(size_t count, const cpu::ThreadBody& body) override {
    std::vector<std::future<void>> others;  // Each waits for its thread when it is destroyed.
    for (size_t i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, body, i));
    if (count > 0) body(0);
  }
  int64_t ExpectedThreads() const override { return threads_; }

 private:
  int64_t threads_;
};

Attributes ToAttributes(const AttributeMap& map) {
  return Attributes([&map](const char* name) -> std::optional<Attributes::Value> {
    const auto found = map.find(name);
    if (found == map.end()) return std::nullopt;
    return std::visit([](const auto& value) { return Attributes::Value(value); }, found->second);
  });
}

template <class Node>
Inputs ToInputs(const Arrays& arrays) {
  ExpectWithin("the number of inputs", arrays.size(), 0, Node::kInputs.size());
  Inputs inputs;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i]) continue;
    const py::array& array = *arrays[i];
    const bool is_float32 = array.dtype().equal(py::dtype("float32"));
    if (!is_float32 && !array.dtype().equal(py::dtype("float16"))) {
      Refuse(Node::kInputs[i], " is ", std::string(py::str(array.dtype())),
             ", expected float32 or float16");
    }
    if (!(array.flags() & py::array::c_style)) Refuse(Node::kInputs[i], " is not contiguous");
    inputs[i] = Tensor{array.data(), Shape(array.shape(), array.shape() + array.ndim()),
                       is_float32 ? DataType::kFloat32 : DataType::kFloat16};
  }
  return inputs;
}

template <class Body>
auto Naming(const char* name, const Body& body) {
  try {
    return body();
  } catch (const std::invalid_argument& error) {
    Refuse(name, ": ", error.what());
  }
}

template <class Operator>
void Bind(py::module_& module) {
  using Node = typename Operator::Node;
  const auto create = [](const AttributeMap& attributes, const Arrays& constants) {
    return Naming(Node::kName, [&] {
      return std::make_unique<Operator>(ToAttributes(attributes), ToInputs<Node>(constants));
    });
  };
  const auto run = [](const Operator& self, const Arrays& arrays, int64_t threads) {
    return Naming(Node::kName, [&] {
      ThreadContext context(threads);
      py::array output;
      self.Run(context, ToInputs<Node>(arrays), [&](const Shape& shape) {
        output = py::array(arrays[0]->dtype(), shape);
        return output.mutable_data();
      });
      return output;
    });
  };
  py::class_<Operator>(module, Node::kName)
      .def(py::init(create), py::arg("attributes"), py::arg("constants") = Arrays())
      .def("__call__", run, py::arg("inputs"), py::arg("threads") = 1);
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  cpu::ForEachOperator([&](auto tag) { Bind<typename decltype(tag)::Type>(module); });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (cpu::Isa isa : cpu::AvailableIsas()) names.emplace_back(cpu::Name(isa));
    return names;
  });
  module.def("chosen_instruction_set", [] { return cpu::Name(cpu::ChosenIsa()); });
}

}  // namespace ortdeform::bindings
