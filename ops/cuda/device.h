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

// Aligned as the operands of a warpgroup's product must be.
template <class T>
__device__ T& SharedMemory() {
  extern __shared__ __align__(1024) Chunk shared_memory[];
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

// A whole block's copies into shared memory, one at a time and past the L1 cache. It lives in
// shared memory itself. All threads make each call, and a barrier follows Prepare and Wait.
class BlockCopier {
 public:
  __device__ void Prepare() {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x != 0) return;
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(SharedAddress(&arrivals_)) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  __device__ void Start(Chunk* shared, const Chunk* global, int chunks) {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x != 0) return;
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(SharedAddress(shared)),
        "l"(__cvta_generic_to_global(global)), "r"(chunks * int{sizeof(Chunk)}),
        "r"(SharedAddress(&arrivals_))
        : "memory");
#elif __CUDA_ARCH__ >= 800
    for (int i = threadIdx.x; i < chunks; i += blockDim.x) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(SharedAddress(shared + i)),
                   "l"(__cvta_generic_to_global(global + i))
                   : "memory");
    }
#else
#pragma unroll 2  // These pass through registers, and more at a time would spill.
    for (int i = threadIdx.x; i < chunks; i += blockDim.x) shared[i] = LoadReadOnly(global + i);
#endif
  }

  // `number` counts the copies before this one.
  __device__ void Wait(int number) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(SharedAddress(&arrivals_)),
        "r"(number & 1)
        : "memory");
#elif __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  }

 private:
  uint64_t arrivals_;
};

__device__ inline uint32_t PackHalves(float low, float high) {
  const __half2_raw pair = __floats2half2_rn(low, high);
  return pair.x | uint32_t{pair.y} << 16;
}

__device__ inline float UnpackHalf(uint32_t word, int index) {
  return __half2float(__ushort_as_half(static_cast<uint16_t>(word >> (16 * index))));
}

}  // namespace ortdeform::cuda
