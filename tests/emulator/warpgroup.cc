// Hopper's wgmma, on rows of 128 bytes in NVIDIA's swizzled layout. The operands are read as late
// as the hardware may, so one that is overwritten too soon gives a wrong result.
#include <array>

#include "cuda/tensor_cores.h"

namespace ortdeform::cuda {
namespace {

struct Operands {
  const Chunk *a_rows, *b_rows;
  bool is_half;
};
Operands started[256];

// In TF32, the second half is zeros.
std::array<float, 64> RowOf(const Chunk* rows, int row, bool is_half) {
  std::array<float, 64> values{};
  for (int k = 0; k < 32; ++k) {
    const auto place = rows + 8 * row + k / 4 - static_cast<const Chunk*>(shared_memory);
    const uint32_t word =
        static_cast<const Chunk*>(shared_memory)[place ^ place / 8 % 8].words[k % 4];
    values[k] = is_half ? UnpackHalf(word, 0) : BitCast<float>(word & kTf32Bits);
    if (is_half) values[32 + k] = UnpackHalf(word, 1);
  }
  return values;
}

}  // namespace

void StartWarpgroup(const Chunk* a_rows, const Chunk* b_rows, bool is_half) {
  started[threadIdx.x] = {a_rows, b_rows, is_half};
}

void FinishWarpgroup(float (*c)[4], int fragments) {
  const auto [a_rows, b_rows, is_half] = started[threadIdx.x];
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 16 + lane / 4;
  const std::array a = {RowOf(a_rows, row, is_half), RowOf(a_rows, row + 8, is_half)};
  for (int n = 0; n < 2 * fragments; ++n) {
    const auto b = RowOf(b_rows, n / 2 * 8 + lane % 4 * 2 + n % 2, is_half);
    for (int k = 0; k < (is_half ? 64 : 32); ++k) {
      for (int m = 0; m < 2; ++m) c[n / 2][2 * m + n % 2] += a[m][k] * b[k];
    }
  }
}

}  // namespace ortdeform::cuda
