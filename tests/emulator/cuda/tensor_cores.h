// Stands in for ops/cuda/tensor_cores.h. The instructions are in warp.cc.
#pragma once

#include "cuda/device.h"

namespace ortdeform::cuda {

inline constexpr uint32_t kTf32Bits = 0xffffe000;

uint32_t RoundToTf32(uint32_t bits);
Chunk LoadMatrices(const Chunk* shared_row);
void MultiplyHalves(float (&c)[4], const Chunk& a, uint32_t b0, uint32_t b1);
void MultiplyTf32(float (&c)[4], const Chunk& a, uint32_t b0, uint32_t b1);

}  // namespace ortdeform::cuda
