// The tensor cores' instructions.
#pragma once

#include "cuda/device.h"

namespace ortdeform::cuda {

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
