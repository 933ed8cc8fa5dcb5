// With tensor_cores.h, everything that the kernels need from CUDA beyond plain C++. The tests
// replace both headers to run the same kernels on the host: see tests/emulator.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

#define ORTDEFORM_UNROLL _Pragma("unroll")

namespace ortdeform::cuda {

using Half = __half;

// The unit of every wide load and store.
struct alignas(16) Chunk {
  uint32_t words[4];
};

inline void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so it must not fail a later launch as well.
  throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " +
                           cudaGetErrorString(status));
}

template <class Arguments>
void LaunchKernel(void (*kernel)(Arguments), uint32_t blocks, uint32_t threads, int shared_bytes,
                  void* stream, const Arguments& arguments) {
  if (shared_bytes > 48 * 1024) {
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  }
  kernel<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(stream)>>>(arguments);
  Check(cudaGetLastError());
}

// The most that a block may have in code for Turing, even where that runs on a later device.
inline constexpr int kTuringSharedBytes = 64 << 10;

// A kernel whose shared memory does not fit is never launched, and needs no code.
__device__ constexpr bool FitsSharedMemory(size_t bytes) {
#if __CUDA_ARCH__ < 800
  return bytes <= kTuringSharedBytes;
#else
  return true;
#endif
}

template <class T>
__device__ T& SharedMemory() {
  extern __shared__ __align__(128) Chunk shared_memory[];
  return *reinterpret_cast<T*>(shared_memory);
}

template <class T>
__device__ T LoadReadOnly(const T* global) {
  return __ldg(global);
}

__device__ inline Chunk LoadReadOnly(const Chunk* global) {
  const uint4 value = __ldg(reinterpret_cast<const uint4*>(global));
  return {{value.x, value.y, value.z, value.w}};
}

__device__ inline uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Copies every kStep-th chunk before kEnd, past the L1 cache. The copies are complete once this
// thread has called WaitForCopies.
template <int kEnd, int kStep>
__device__ void CopyAsync(Chunk* shared, const Chunk* global) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kEnd > kStep) CopyAsync<kEnd - kStep, kStep>(shared, global);
  asm volatile("cp.async.cg.shared.global [%0 + %2], [%1 + %2], 16;" ::"r"(SharedAddress(shared)),
               "l"(__cvta_generic_to_global(global)), "n"((kEnd - kStep) * int{sizeof(Chunk)})
               : "memory");
#else
#pragma unroll 2  // These pass through registers, and more at a time would spill.
  for (int i = 0; i < kEnd; i += kStep) shared[i] = LoadReadOnly(global + i);
#endif
}

__device__ inline void WaitForCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

__device__ inline uint32_t PackHalves(float low, float high) {
  const __half2_raw pair = __floats2half2_rn(low, high);
  return pair.x | uint32_t{pair.y} << 16;
}

__device__ inline float UnpackHalf(uint32_t word, int index) {
  return __half2float(__ushort_as_half(static_cast<uint16_t>(word >> (16 * index))));
}

}  // namespace ortdeform::cuda
