// Stands in for ops/cuda/tensor_cores.h. The instructions are in warp.cc and warpgroup.cc.
#pragma once

#include "cuda/device.h"
#include "emulator.h"

namespace ortdeform::cuda {

inline constexpr uint32_t kTf32Bits = 0xffffe000;

uint32_t RoundToTf32(uint32_t bits);
Chunk LoadMatrices(const Chunk* shared_row);
void MultiplyHalves(float (&c)[4], const Chunk& a, uint32_t b0, uint32_t b1);
void MultiplyTf32(float (&c)[4], const Chunk& a, uint32_t b0, uint32_t b1);

inline bool HasWarpgroups() { return emulates_warpgroups; }
inline void PublishToWarpgroups() {}

void StartWarpgroup(const Chunk* a_rows, const Chunk* b_rows, bool is_half);
void FinishWarpgroup(float (*c)[4], int fragments);

template <class T, int kFragments>
void StartWarpgroupProduct(float (&)[kFragments][4], const Chunk* a_rows, const Chunk* b_rows) {
  StartWarpgroup(a_rows, b_rows, sizeof(T) == sizeof(Half));
}

template <int kFragments>
void FinishWarpgroupProduct(float (&c)[kFragments][4]) {
  FinishWarpgroup(c, kFragments);
}

}  // namespace ortdeform::cuda
