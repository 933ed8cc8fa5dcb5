// Stands in for ops/cuda/device.h with as much of CUDA's runtime as context.cu calls. Like the real
// one, it opens a context on a device as soon as that is set, or used.
#pragma once

#include <set>
#include <stdexcept>

#define __global__

enum cudaError_t { cudaSuccess, cudaErrorInvalidDevice };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
using cudaStream_t = void*;
struct cudaFuncAttributes {
  int ptxVersion = 90;
};

inline std::set<int> devices_with_contexts;
inline thread_local int current_device = 0;

inline cudaError_t cudaSetDevice(int device) {
  if (device > 1) return cudaErrorInvalidDevice;
  devices_with_contexts.insert(current_device = device);
  return cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
inline cudaError_t cudaDriverGetVersion(int* version) { return *version = 13000, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int*, cudaDeviceAttr, int) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSetDevice(current_device); }
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) {
  return cudaSetDevice(current_device);
}

namespace ortdeform::cuda {

inline constexpr int kTuringSharedBytes = 0;

inline void Check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error("cudaErrorInvalidDevice");
}

}  // namespace ortdeform::cuda
