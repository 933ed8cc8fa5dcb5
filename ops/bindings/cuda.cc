// The CUDA operators, on any arrays that have `__cuda_array_interface__`. The caller's
// empty(shape, type name) makes one.
#include "bindings/bind.h"
#include "cuda/operators.h"

namespace ortdeform::bindings {
namespace {

constexpr const char* kProtocol = "__cuda_array_interface__";

// Takes its memory from `empty`, and frees it by dropping the array.
class ArrayContext final : public cuda::Context {
 public:
  ArrayContext(py::function empty, int on_device, uintptr_t on_stream) : empty_(std::move(empty)) {
    device = on_device;
    stream = reinterpret_cast<void*>(on_stream);
  }

  void* Allocate(size_t bytes) override {
    const py::object array = empty_(Shape{CeilDiv(bytes, sizeof(float))}, "float32");
    void* memory = const_cast<void*>(ToTensor(array, kProtocol).data);
    arrays_[memory] = array;
    return memory;
  }
  void Free(void* memory) override { arrays_.erase(memory); }

 private:
  py::function empty_;
  std::map<void*, py::object> arrays_;
};

template <class Bound>
void Bind(py::module_& module) {
  const auto create = [](const AttributeMap& attributes, const Arrays& constants,
                         const py::function& empty, int device, uintptr_t stream) {
    return std::make_unique<Bound>(kProtocol, attributes, constants,
                                   std::make_unique<ArrayContext>(empty, device, stream));
  };
  const auto run = [](const Bound& self, const Arrays& inputs, const py::function& empty,
                      int device, uintptr_t stream, bool tf32,
                      std::optional<std::array<int, 3>> tiling) {
    ArrayContext context(empty, device, stream);
    context.allows_tf32 = tf32;
    if (tiling) context.forced_tiling = {(*tiling)[0], (*tiling)[1], (*tiling)[2]};
    return self.Call(context, inputs, empty);
  };
  using namespace py::literals;
  py::class_<Bound>(module, (std::string("Cuda") + Bound::Node::kName).c_str(), py::module_local())
      .def(py::init(create), "attributes"_a, "constants"_a, "empty"_a, "device"_a = 0,
           "stream"_a = 0)
      .def("__call__", run, "inputs"_a, "empty"_a, "device"_a = 0, "stream"_a = 0, "tf32"_a = false,
           "tiling"_a = py::none());
}

}  // namespace

void BindCuda(py::module_& module) {
  cuda::ForEachOperator([&](auto tag) { Bind<OnArrays<typename decltype(tag)::Type>>(module); });
  module.def("cuda_problem", &cuda::DeviceProblem, py::arg("device") = 0);
}

}  // namespace ortdeform::bindings
