// The tensor cores' instructions: a warp's on all devices, and a warpgroup's on Hopper.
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

// Only code that is built for sm_90a has what follows.
__host__ __device__ constexpr bool HasWarpgroups() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  return true;
#else
  return false;
#endif
}

// Lets a warpgroup's product see what this thread has stored, after the next barrier.
__device__ inline void PublishToWarpgroups() {
  if (HasWarpgroups()) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// PTX's descriptor of swizzled rows of 128 bytes, of which each eight take 1024.
__device__ inline uint64_t DescriptorOf(const Chunk* shared_rows) {
  return uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | 1 << 16 | SharedAddress(shared_rows) / 16;
}

// An instruction names each of its sums: these list the first 4, 8, 16 or 32 fragments.
#define ORTDEFORM_SUMS_2(c, i) ORTDEFORM_MMA_SUMS(c[i]), ORTDEFORM_MMA_SUMS(c[i + 1])
#define ORTDEFORM_SUMS_4(c, i) ORTDEFORM_SUMS_2(c, i), ORTDEFORM_SUMS_2(c, i + 2)
#define ORTDEFORM_SUMS_8(c, i) ORTDEFORM_SUMS_4(c, i), ORTDEFORM_SUMS_4(c, i + 4)
#define ORTDEFORM_SUMS_16(c, i) ORTDEFORM_SUMS_8(c, i), ORTDEFORM_SUMS_8(c, i + 8)
#define ORTDEFORM_SUMS_32(c, i) ORTDEFORM_SUMS_16(c, i), ORTDEFORM_SUMS_16(c, i + 16)
#define ORTDEFORM_TEN(t) \
  ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define ORTDEFORM_NAMES_4 "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"
#define ORTDEFORM_NAMES_8 ORTDEFORM_NAMES_4 ",%18,%19" ORTDEFORM_TEN(2) ",%30,%31,%32,%33"
#define ORTDEFORM_NAMES_16                                      \
  ORTDEFORM_NAMES_8 ",%34,%35,%36,%37,%38,%39" ORTDEFORM_TEN(4) \
      ORTDEFORM_TEN(5) ",%60,%61,%62,%63,%64,%65"
#define ORTDEFORM_NAMES_32                                                                 \
  ORTDEFORM_NAMES_16 ",%66,%67,%68,%69" ORTDEFORM_TEN(7) ORTDEFORM_TEN(8) ORTDEFORM_TEN(9) \
      ORTDEFORM_TEN(10) ORTDEFORM_TEN(11) ORTDEFORM_TEN(12)
#define ORTDEFORM_WGMMA(fragments, shape_and_types, flags)                                      \
  asm volatile("wgmma.mma_async.sync.aligned." shape_and_types " {" ORTDEFORM_NAMES_##fragments \
               "}, %0, %1, " flags ";"                                                          \
               : "+l"(a), "+l"(b), ORTDEFORM_SUMS_##fragments(c, 0)                             \
               :                                                                                \
               : "memory")
#define ORTDEFORM_WGMMA_IF(fragments, columns)                                      \
  if constexpr (kFragments == fragments && sizeof(T) == sizeof(Half)) {             \
    ORTDEFORM_WGMMA(fragments, "m64n" #columns "k16.f32.f16.f16", "1, 1, 1, 0, 0"); \
  } else if constexpr (kFragments == fragments) {                                   \
    ORTDEFORM_WGMMA(fragments, "m64n" #columns "k8.f32.tf32.tf32", "1, 1, 1");      \
  }

// Four warps start c[64 x 8 kFragments] += a * transposed b, where both have swizzled rows of eight
// chunks, in float16 or TF32. Each warp has 16 rows of c, in the fragments of mma.m16n8. Nothing
// may touch c, or write to a or b, before FinishWarpgroupProduct.
template <class T, int kFragments>
__device__ void StartWarpgroupProduct(float (&c)[kFragments][4], const Chunk* a_rows,
                                      const Chunk* b_rows) {
  if constexpr (HasWarpgroups()) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    ORTDEFORM_UNROLL
    for (int column = 0; column < 8; column += 2) {
      uint64_t a = DescriptorOf(a_rows) + column, b = DescriptorOf(b_rows) + column;
      ORTDEFORM_WGMMA_IF(4, 32)
      ORTDEFORM_WGMMA_IF(8, 64)
      ORTDEFORM_WGMMA_IF(16, 128)
      ORTDEFORM_WGMMA_IF(32, 256)
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }
}

template <int kFragments>
__device__ void FinishWarpgroupProduct(float (&c)[kFragments][4]) {
  if constexpr (HasWarpgroups()) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    ORTDEFORM_UNROLL
    for (auto& fragment : c) asm volatile("" : ORTDEFORM_MMA_SUMS(fragment));  // Not read earlier.
  }
}

}  // namespace ortdeform::cuda
