// Stands in for ops/cuda/device.h, so that the kernels' own source runs on the host.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define ORTDEFORM_UNROLL

namespace ortdeform::cuda {

using Half = _Float16;

struct alignas(16) Chunk {
  uint32_t words[4];
};

struct Index {
  uint32_t x;
};
extern Index threadIdx, blockIdx;

template <class To, class From>
To BitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline float __uint_as_float(uint32_t bits) { return BitCast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return BitCast<uint32_t>(value); }

template <class T>
T LoadReadOnly(const T* global) {
  return *global;
}

// scheduler.cc
void RunGrid(uint32_t blocks, uint32_t threads, int shared_bytes,
             const std::function<void()>& kernel);
void __syncthreads();
void __syncwarp();
void CopyAsync(Chunk* shared, const Chunk* global);
void WaitForCopies();
extern void* shared_memory;

template <class Arguments>
void LaunchKernel(void (*kernel)(Arguments), uint32_t blocks, uint32_t threads, int shared_bytes,
                  void* /*stream*/, const Arguments& arguments) {
  RunGrid(blocks, threads, shared_bytes, [&] { kernel(arguments); });
}

constexpr bool FitsSharedMemory(size_t /*bytes*/) { return true; }  // RunGrid checks that.

template <class T>
T& SharedMemory() {
  return *static_cast<T*>(shared_memory);
}

template <int kEnd, int kStep>
void CopyAsync(Chunk* shared, const Chunk* global) {
  for (int i = 0; i < kEnd; i += kStep) CopyAsync(shared + i, global + i);
}

inline uint32_t PackHalves(float low, float high) {
  return BitCast<uint16_t>(Half(low)) | uint32_t{BitCast<uint16_t>(Half(high))} << 16;
}

inline float UnpackHalf(uint32_t word, int index) {
  return BitCast<Half>(static_cast<uint16_t>(word >> (16 * index)));
}

}  // namespace ortdeform::cuda
