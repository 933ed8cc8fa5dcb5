// Everything that the kernels need from CUDA beyond plain C++. The tests replace this one header to
// run the same kernels on the host: see tests/emulator.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#define ORTDEFORM_UNROLL _Pragma("unroll")

namespace ortdeform::cuda {

using Half = __half;

// Turing has shared memory for only one block of the matrix product.
#if __CUDA_ARCH__ >= 800
inline constexpr int kLargeBlocksPerMultiprocessor = 2;
#else
inline constexpr int kLargeBlocksPerMultiprocessor = 1;
#endif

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

template <class T>
__device__ T& SharedMemory() {
  extern __shared__ Chunk shared_memory[];
  return *reinterpret_cast<T*>(shared_memory);
}

__device__ inline Chunk LoadReadOnly(const Chunk* global) {
  const uint4 value = __ldg(reinterpret_cast<const uint4*>(global));
  return {{value.x, value.y, value.z, value.w}};
}

__device__ inline uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// The copy is complete once this thread has called WaitForCopies. It bypasses the L1 cache.
__device__ inline void CopyAsync(Chunk* shared, const Chunk* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(SharedAddress(shared)),
               "l"(__cvta_generic_to_global(global))
               : "memory");
#else
  *shared = LoadReadOnly(global);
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

__device__ inline uint32_t RoundToTf32(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

// The three below are collective: all 32 lanes of a warp call them together.

// Lanes 8m to 8m + 7 name the rows of matrix m. Lane l gets word l % 4 of row l / 4 of each.
__device__ inline Chunk LoadMatrices(const Chunk* shared_row) {
  Chunk out;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out.words[0]), "=r"(out.words[1]), "=r"(out.words[2]), "=r"(out.words[3])
               : "r"(SharedAddress(shared_row))
               : "memory");
  return out;
}

#define ORTDEFORM_MMA_SUMS(c) "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define ORTDEFORM_MMA(shape_and_types, c, a, b0, b1)                                          \
  asm volatile("mma.sync.aligned." shape_and_types                                            \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"             \
               : ORTDEFORM_MMA_SUMS(c)                                                        \
               : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b0), \
                 "r"(b1))

// c[16 x 8] += a[16 x 16] * b[16 x 8], in the fragments of PTX's mma.m16n8k16.
__device__ inline void MultiplyHalves(float (&c)[4], const Chunk& a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  ORTDEFORM_MMA("m16n8k16.row.col.f32.f16.f16.f32", c, a, b0, b1);
#else
  ORTDEFORM_UNROLL
  for (int k = 0; k < 2; ++k) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : ORTDEFORM_MMA_SUMS(c)
        : "r"(a.words[2 * k]), "r"(a.words[2 * k + 1]), "r"(k == 0 ? b0 : b1));
  }
#endif
}

// c[16 x 8] += a[16 x 8] * b[8 x 8], in the fragments of PTX's mma.m16n8k8. Needs `has_tf32`.
__device__ inline void MultiplyTf32(float (&c)[4], const Chunk& a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  ORTDEFORM_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", c, a, b0, b1);
#else
  __trap();
#endif
}

}  // namespace ortdeform::cuda
