// The CPU operators, on NumPy arrays.
#include <future>

#include "bindings/bind.h"
#include "cpu/operators.h"

namespace ortdeform::bindings {
namespace {

constexpr const char* kProtocol = "__array_interface__";

class ThreadContext final : public cpu::Context {
 public:
  explicit ThreadContext(int64_t threads) : threads_(ExpectWithin("threads", threads, 1, 1024)) {}

  void RunOnThreads(size_t count, const cpu::ThreadBody& body) override {
    std::vector<std::future<void>> others;  // Each waits for its thread when it is destroyed.
    for (size_t i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, body, i));
    if (count > 0) body(0);
  }
  int64_t ExpectedThreads() const override { return threads_; }
  void* Allocate(size_t bytes) override { return heap_.Allocate(bytes); }
  void Free(void* memory) override { heap_.Free(memory); }

 private:
  int64_t threads_;
  cpu::Heap heap_;
};

template <class Operator>
void Bind(py::module_& module) {
  using Node = typename Operator::Node;
  const auto create = [](const AttributeMap& attributes, const Arrays& constants) {
    return Naming<Node>([&] {
      return std::make_unique<Operator>(ToAttributes(attributes),
                                        ToInputs<Node>(constants, kProtocol));
    });
  };
  const auto run = [](const Operator& self, const Arrays& inputs, int64_t threads) {
    return Naming<Node>([&] {
      ThreadContext context(threads);
      return Run(self, context, inputs, kProtocol, py::module_::import("numpy").attr("empty"));
    });
  };
  py::class_<Operator>(module, Node::kName)
      .def(py::init(create), py::arg("attributes"), py::arg("constants") = Arrays())
      .def("__call__", run, py::arg("inputs"), py::arg("threads") = 1);
}

}  // namespace

void BindCpu(py::module_& module) {
  cpu::ForEachOperator([&](auto tag) { Bind<typename decltype(tag)::Type>(module); });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (cpu::Isa isa : cpu::AvailableIsas()) names.emplace_back(cpu::Name(isa));
    return names;
  });
  module.def("chosen_instruction_set", [] { return cpu::Name(cpu::ChosenIsa()); });
}

}  // namespace ortdeform::bindings
