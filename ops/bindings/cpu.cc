// The CPU operators, on NumPy arrays.
#include <future>

#include "bindings/bind.h"
#include "cpu/conv/quantization.h"
#include "cpu/operators.h"

namespace ortdeform::bindings {
namespace {

constexpr const char* kProtocol = "__array_interface__";

class ThreadContext final : public cpu::Context {
 public:
  explicit ThreadContext(int64_t threads) {
    most_threads = expected_threads = ExpectWithin("threads", threads, 1, 1024);
  }

  void RunOnThreads(size_t count, const cpu::ThreadBody& body) override {
    std::vector<std::future<void>> others;  // Each waits for its thread when it is destroyed.
    for (size_t i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, body, i));
    if (count > 0) body(0);
  }
  void* Allocate(size_t bytes) override { return heap_.Allocate(bytes); }
  void Free(void* memory) override { heap_.Free(memory); }

 private:
  cpu::Heap heap_;
};

// The first RoI's bins for one output channel, as (x1, y1, x2, y2) in that RoI's coordinates.
template <class Bound>
auto BinsOf(const Bound& pooling, const Arrays& arrays, int64_t channel) {
  const Inputs inputs = Bound::ToInputs(arrays, kProtocol);
  const auto problem = pooling.Validate(inputs);
  if (problem.rois == 0 || inputs[0]->type != DataType::kFloat32) Refuse("expected float32 RoIs");
  const Box box = problem.BoxOf(Roi::At(DataOf<float>(inputs[Bound::Node::kRois]), 0));
  const int64_t k =
      std::clamp<int64_t>(channel / problem.class_channels(), 0, problem.classes() - 1);
  const auto unscaled = [&](float place) { return (place + 0.5f) / problem.spatial_scale; };
  std::vector<std::array<float, 4>> bins;
  for (int32_t i = 0; i < problem.bins_y * problem.bins_x; ++i) {
    const float* offsets = DataOf<float>(inputs[Bound::Node::kOffset]);
    const auto [y, x] = problem.Bin(box, offsets, k, i / problem.bins_x, i % problem.bins_x);
    bins.push_back({unscaled(x.start), unscaled(y.start), unscaled(x.start + box.x.bin_size),
                    unscaled(y.start + box.y.bin_size)});
  }
  return bins;
}

template <class Bound>
void Bind(py::module_& module) {
  const auto create = [](const AttributeMap& attributes, const Arrays& constants) {
    return std::make_unique<Bound>(kProtocol, attributes, constants);
  };
  const auto run = [](const Bound& self, const Arrays& inputs, int64_t threads) {
    ThreadContext context(threads);
    return self.Call(context, inputs, py::module_::import("numpy").attr("empty"));
  };
  py::class_<Bound> bound(module, Bound::Node::kName);
  bound.def(py::init(create), py::arg("attributes"), py::arg("constants") = Arrays());
  bound.def("__call__", run, py::arg("inputs"), py::arg("threads") = 1);
  if constexpr (std::is_base_of_v<PoolingInputs, typename Bound::Node>)
    bound.def("bins", BinsOf<Bound>);
}

}  // namespace

void BindCpu(py::module_& module) {
  cpu::ForEachOperator([&](auto tag) { Bind<OnArrays<typename decltype(tag)::Type>>(module); });
  module.def("int8_obstacle", cpu::Int8Obstacle);
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (cpu::Isa isa : cpu::AvailableIsas()) names.emplace_back(cpu::Name(isa));
    return names;
  });
  module.def("gains_from_int16", [] { return cpu::GainsFromInt16(cpu::ChosenIsa()); });
  module.def("chosen_instruction_set", [] { return cpu::Name(cpu::ChosenIsa()); });
}

}  // namespace ortdeform::bindings
