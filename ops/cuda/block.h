// What all kernels have in common: the shape of a block, and chunks of channels.
#pragma once

#include <limits>

#include "core/arithmetic.h"
#include "core/check.h"
#include "cuda/context.h"
#include "cuda/device.h"

namespace ortdeform::cuda {

inline constexpr int kWarpLanes = 32;
inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / kWarpLanes;

// Eight neighbouring lanes read one pixel's eight chunks, which is one line of the cache. A block
// thus covers 32 pixels, or bins, at a time.
inline constexpr int kLineChunks = 8;
inline constexpr int kBlockItems = kThreads / kLineChunks;

template <class T>
inline constexpr int kChunkValues = sizeof(Chunk) / sizeof(T);

template <class Arguments>
void Launch(void (*kernel)(Arguments), const Context& context, int64_t blocks, size_t shared_bytes,
            const Arguments& arguments) {
  ExpectWithin("the number of CUDA blocks", blocks, 1, std::numeric_limits<int32_t>::max());
  LaunchKernel(kernel, static_cast<uint32_t>(blocks), kThreads, static_cast<int>(shared_bytes),
               context.stream, arguments);
}

// Calls body(T()) with the element type.
template <class Body>
auto WithType(DataType type, const Body& body) {
  return type == DataType::kFloat32 ? body(float()) : body(Half());
}

template <class T>
ORTDEFORM_HOST_DEVICE constexpr T Min(T a, T b) {
  return a < b ? a : b;
}

// Divides numbers below 2^31 in two instructions, where `/` would take twenty.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value) : value_(static_cast<int32_t>(value)) {
    while ((int64_t{1} << (shift_ - 31)) < value) ++shift_;
    reciprocal_ = static_cast<uint32_t>(CeilDiv(int64_t{1} << shift_, value));
  }

  ORTDEFORM_HOST_DEVICE int32_t value() const { return value_; }
  ORTDEFORM_HOST_DEVICE int32_t Divide(uint32_t number) const {
    return static_cast<int32_t>(uint64_t{number} * reciprocal_ >> shift_);
  }

 private:
  int32_t value_ = 1, shift_ = 31;
  uint32_t reciprocal_ = 1u << 31;
};

// Takes a flat index apart, from the axis that varies fastest.
template <class Index>
struct Unravel {
  Index rest;

  template <class Size>
  __device__ Index Take(Size size) {
    const Index position = rest % static_cast<Index>(size);
    rest /= static_cast<Index>(size);
    return position;
  }

  __device__ Index Take(const Divisor& size) {
    static_assert(sizeof(Index) == sizeof(int32_t));
    const Index whole = rest;
    rest = size.Divide(whole);
    return whole - rest * size.value();
  }
};

__device__ inline int Lane() { return threadIdx.x % kWarpLanes; }
__device__ inline int Warp() { return threadIdx.x / kWarpLanes; }
__device__ inline int64_t GlobalThread() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

template <class T>
__device__ float ValueOf(const Chunk& chunk, int index) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return __uint_as_float(chunk.words[index]);
  } else {
    return UnpackHalf(chunk.words[index / 2], index % 2);
  }
}

template <class T>
__device__ Chunk ToChunk(const float (&values)[kChunkValues<T>]) {
  Chunk chunk;
  ORTDEFORM_UNROLL
  for (int i = 0; i < 4; ++i) {
    if constexpr (sizeof(T) == sizeof(float)) {
      chunk.words[i] = __float_as_uint(values[i]);
    } else {
      chunk.words[i] = PackHalves(values[2 * i], values[2 * i + 1]);
    }
  }
  return chunk;
}

template <class T>
__device__ void AddScaled(float (&sums)[kChunkValues<T>], float weight, const Chunk& chunk) {
  ORTDEFORM_UNROLL
  for (int i = 0; i < kChunkValues<T>; ++i) sums[i] = fmaf(weight, ValueOf<T>(chunk, i), sums[i]);
}

}  // namespace ortdeform::cuda
