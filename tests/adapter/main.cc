// adapter VERSION FORM DEVICE USE_TF32 [BYTES...]: the CUDA adapter over the stand-in runtime. It
// prints what a kernel is given, and how a run that needs so much scratch memory ends.
#include <iostream>

#include "cuda/device.h"
#include "ort/cuda_provider.h"
#include "runtime.h"

using namespace ortdeform;
using testing::runtime;

int main(int count, char** arguments) {
  const std::vector<std::string> words(arguments, arguments + count);
  Ort::InitApi(testing::TheApi());
  ort::runtime_api_version = std::stoi(words[1]);
  runtime.is_plugin_form = words[2] == "plugin";
  runtime.device = std::stoi(words[3]);
  if (words[4] != "default") {
    runtime.use_tf32 = words[4] == "1";
    if (runtime.is_plugin_form) runtime.configuration["ep.cuda.use_tf32"] = words[4];
  }

  const std::string problem = cuda::DeviceProblem(runtime.device);
  std::cout << "problem: " << problem << "\nthe caller's device: " << current_device << '\n';
  if (!problem.empty()) return 0;
  ort::DeviceArena arena(nullptr);
  ort::CudaContext context(nullptr, arena, ort::IsTf32Configured(nullptr));
  cuda::UseDevice(context.device);
  cuda::Synchronize(context);
  std::cout << "device: " << context.device << "\ntf32: " << context.allows_tf32 << "\ncontexts:";
  for (int device : devices_with_contexts) std::cout << ' ' << device;
  for (int i = 5; i < count; ++i) {
    const Ort::Status status(
        ort::Guarded("Op", [&] { Allocate<char>(context, std::stoi(words[i])); }));
    std::cout << '\n'
              << words[i] << " bytes: " << (status.IsOK() ? "fine" : status.GetErrorMessage());
  }
  std::cout << "\non the stream: " << runtime.allocations_on_the_stream;
  std::cout << "\nleaked: " << runtime.in_use.size() << '\n';
}
