// The real CUDA bindings, over the emulated device.
#include "bindings/bind.h"
#include "cuda/conv/gemm.h"
#include "emulator.h"

namespace ortdeform::cuda {

DeviceTraits TraitsOf(int) { return emulated_device; }
std::string DeviceProblem(int) { return ""; }
void Synchronize(const Context&) {}
void UseDevice(int) {}

template <class T, Math kMath>
auto PlanFor(const ConvLayer& layer, int64_t pixels) {
  const Plan plan =
      TileChoice<T, kMath>{emulated_device, GemmConv<T>::ScheduleOf(layer), pixels}.Best();
  return std::tuple(plan.tiling.pixels, plan.tiling.channels, plan.tiling.splits,
                    plan.wave_efficiency);
}

// In float32, TF32 and float16.
auto PlansFor(const bindings::AttributeMap& attributes, const Shape& weights, int64_t pixels) {
  const ConvLayer layer = DeformConv(bindings::ToAttributes(attributes)).Layer(weights);
  const auto exact = PlanFor<float, Math::kFloat32>(layer, pixels);
  return std::array{exact,
                    emulated_device.has_tf32 ? PlanFor<float, Math::kTf32>(layer, pixels) : exact,
                    PlanFor<Half, Math::kFloat16>(layer, pixels)};
}

}  // namespace ortdeform::cuda

PYBIND11_MODULE(emulated_kernels, module) {
  ortdeform::bindings::BindCuda(module);
  module.def("set_device",
             [](int multiprocessors, int shared_bytes, bool has_tf32, uint32_t blocks) {
               ortdeform::cuda::emulated_device = {multiprocessors, shared_bytes, has_tf32};
               ortdeform::cuda::emulated_blocks = blocks;
             });
  module.def("plans", ortdeform::cuda::PlansFor);
}
