// ortdeform._kernels: the plugin's operators without ONNX Runtime, for tests and timing.
#include "bindings/bind.h"

PYBIND11_MODULE(_kernels, module) {
  ortdeform::bindings::BindCpu(module);
#ifdef ORTDEFORM_CUDA_ARCHITECTURES
  ortdeform::bindings::BindCuda(module);
  module.attr("cuda_architectures") = ORTDEFORM_CUDA_ARCHITECTURES;
#else
  module.attr("cuda_architectures") = "";
#endif
}
