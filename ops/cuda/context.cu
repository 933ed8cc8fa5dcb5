#include <future>

#include "cuda/context.h"
#include "cuda/device.h"

namespace ortdeform::cuda {
namespace {

int AttributeOf(int device, cudaDeviceAttr attribute) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

__global__ void Probe() {}

}  // namespace

DeviceTraits TraitsOf(int device) {
  // What counts is the architecture that the running code was compiled for, not the device's own.
  cudaFuncAttributes probe;
  Check(cudaFuncGetAttributes(&probe, Probe));
  const int multiprocessors = AttributeOf(device, cudaDevAttrMultiProcessorCount);
  if (probe.ptxVersion < 80) return {multiprocessors, kTuringSharedBytes, false};
  return {multiprocessors, AttributeOf(device, cudaDevAttrMaxSharedMemoryPerBlockOptin), true};
}

std::string DeviceProblem(int device) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "no NVIDIA driver is installed";
  }
  // On a thread of its own, so that the caller keeps its device.
  std::future<void> probed =
      std::async(std::launch::async, [=] { UseDevice(device), TraitsOf(device); });
  try {
    probed.get();
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

void Synchronize(const Context& context) {
  Check(cudaStreamSynchronize(static_cast<cudaStream_t>(context.stream)));
}

void UseDevice(int device) {
  int current = 0;
  Check(cudaGetDevice(&current));
  if (current != device) Check(cudaSetDevice(device));
}

}  // namespace ortdeform::cuda
