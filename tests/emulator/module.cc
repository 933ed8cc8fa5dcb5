// The real CUDA bindings, over the emulated device.
#include "bindings/bind.h"
#include "emulator.h"

namespace ortdeform::cuda {

DeviceTraits TraitsOf(int) { return emulated_device; }
std::string DeviceProblem(int) { return ""; }
void Synchronize(const Context&) {}
DeviceScope::DeviceScope(int device) : previous_(device), current_(device) {}
DeviceScope::~DeviceScope() = default;

}  // namespace ortdeform::cuda

PYBIND11_MODULE(emulated_kernels, module) {
  ortdeform::bindings::BindCuda(module);
  module.def("set_device", [](int multiprocessors, int shared_bytes, bool has_tf32,
                              bool has_warpgroups, uint32_t blocks) {
    ortdeform::cuda::emulated_device = {multiprocessors, shared_bytes, has_tf32};
    ortdeform::cuda::emulates_warpgroups = has_warpgroups;
    ortdeform::cuda::emulated_blocks = blocks;
  });
}
