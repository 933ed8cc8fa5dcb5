// The warp-wide instructions, in NVIDIA's fragment layouts for mma and ldmatrix. A lane's
// `group` is lane / 4, and its `member` is lane % 4.
#include <cstdio>
#include <cstdlib>

#include "cuda/tensor_cores.h"
#include "emulator.h"

namespace ortdeform::cuda {
namespace {

struct Exchange {
  Chunk rows[32];
  float a[16][16], b[8][16];  // [row][k] and [column][k]
};

// Calls alternate between two, so that a fast lane cannot overwrite what a slow one has yet to
// read.
Exchange& NextExchange() {
  static Exchange exchanges[8][2];
  static uint8_t calls[256];
  return exchanges[threadIdx.x / 32][calls[threadIdx.x]++ % 2];
}

int Lane() { return threadIdx.x % 32; }
int Group() { return Lane() / 4; }
int Member() { return Lane() % 4; }

template <int kDepth>
void Accumulate(const Exchange& exchange, float (&c)[4]) {
  __syncwarp();
  for (int i = 0; i < 4; ++i) {
    const int row = Group() + (i < 2 ? 0 : 8), column = Member() * 2 + i % 2;
    float sum = c[i];
    for (int k = 0; k < kDepth; ++k) sum += exchange.a[row][k] * exchange.b[column][k];
    c[i] = sum;
  }
}

}  // namespace

uint32_t RoundToTf32(uint32_t bits) {
  return isfinite(BitCast<float>(bits)) ? (bits + 0x1000) & kTf32Bits : bits;
}

Chunk LoadMatrices(const Chunk* shared_row) {
  Exchange& exchange = NextExchange();
  exchange.rows[Lane()] = *shared_row;
  __syncwarp();
  Chunk out;
  for (int m = 0; m < 4; ++m) out.words[m] = exchange.rows[8 * m + Group()].words[Member()];
  return out;
}

void MultiplyHalves(float (&c)[4], const Chunk& a, uint32_t b0, uint32_t b1) {
  Exchange& exchange = NextExchange();
  for (int i = 0; i < 8; ++i) {
    const int row = Group() + (i < 2 || (i >= 4 && i < 6) ? 0 : 8);
    exchange.a[row][Member() * 2 + i % 2 + (i < 4 ? 0 : 8)] = UnpackHalf(a.words[i / 2], i % 2);
  }
  for (int i = 0; i < 4; ++i) {
    exchange.b[Group()][Member() * 2 + i % 2 + (i < 2 ? 0 : 8)] =
        UnpackHalf(i < 2 ? b0 : b1, i % 2);
  }
  Accumulate<16>(exchange, c);
}

void MultiplyTf32(float (&c)[4], const Chunk& a, uint32_t b0, uint32_t b1) {
  if (!emulated_device.has_tf32) {
    std::fprintf(stderr, "This device has no TF32\n");
    std::abort();
  }
  Exchange& exchange = NextExchange();
  for (int i = 0; i < 4; ++i) {
    exchange.a[Group() + (i % 2 == 0 ? 0 : 8)][Member() + (i < 2 ? 0 : 4)] =
        BitCast<float>(a.words[i] & kTf32Bits);
  }
  exchange.b[Group()][Member()] = BitCast<float>(b0 & kTf32Bits);
  exchange.b[Group()][Member() + 4] = BitCast<float>(b1 & kTf32Bits);
  Accumulate<8>(exchange, c);
}

}  // namespace ortdeform::cuda
