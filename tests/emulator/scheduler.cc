// Runs a block's threads as fibers, one block at a time.
//
// It is as unfair as the hardware may be: a warp runs until it meets a barrier, and a lane until it
// must wait for its warp. Odd blocks go in reverse. A missing barrier thus gives a wrong result.
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "cuda/device.h"
#include "emulator.h"

namespace ortdeform::cuda {

Index threadIdx, blockIdx;
void* shared_memory;

namespace {

constexpr uint32_t kLanes = 32, kMaxThreads = 256;
constexpr size_t kStackBytes = 128 << 10;

enum class State { kAtWarpBarrier, kAtBlockBarrier, kDone };
using Registers = void* [5];

struct Fiber {
  Registers registers;
  State state;
  std::vector<std::pair<Chunk*, Chunk>> pending_copies;
  std::vector<char> stack;
};

Fiber fibers[kMaxThreads];
Registers scheduler;
const std::function<void()>* running_kernel;

// swapcontext makes a system call each time, and would take most of the tests' time.
[[gnu::noinline]] void Jump(Registers to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] void Switch(Registers from, Registers to) {
  if (!__builtin_setjmp(from)) Jump(to);
}

void WaitAs(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  Switch(fiber.registers, scheduler);
}

void FiberMain() {
  for (;;) {
    WaitAs(State::kDone);
    (*running_kernel)();
  }
}

[[gnu::noinline]] void Start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  fiber.stack.resize(kStackBytes);
  context.uc_stack = {fiber.stack.data(), 0, kStackBytes};
  makecontext(&context, FiberMain, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Every thread of the range must have come to the same kind of stop.
State CommonState(uint32_t first, uint32_t count) {
  for (uint32_t i = first; i < first + count; ++i) {
    if (fibers[i].state != fibers[first].state) {
      std::fprintf(stderr, "Threads %u and %u diverge at a barrier\n", first, i);
      std::abort();
    }
  }
  return fibers[first].state;
}

void RunBlock(uint32_t threads, bool reversed) {
  do {
    for (uint32_t w = 0; w < threads; w += kLanes) {
      const uint32_t warp = reversed ? threads - kLanes - w : w;
      do {
        for (uint32_t lane = 0; lane < kLanes; ++lane) {
          threadIdx.x = warp + (reversed ? kLanes - 1 - lane : lane);
          Switch(scheduler, fibers[threadIdx.x].registers);
        }
      } while (CommonState(warp, kLanes) == State::kAtWarpBarrier);
    }
  } while (CommonState(0, threads) == State::kAtBlockBarrier);
}

}  // namespace

void RunGrid(uint32_t blocks, uint32_t threads, int shared_bytes,
             const std::function<void()>& kernel) {
  if (threads > kMaxThreads || threads % kLanes != 0 ||
      shared_bytes > emulated_device.shared_bytes) {
    throw std::runtime_error("invalid launch configuration");
  }
  for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
    if (fibers[threadIdx.x].stack.empty()) Start(fibers[threadIdx.x]);
  }
  running_kernel = &kernel;
  std::vector<Chunk> shared(shared_bytes / sizeof(Chunk));
  shared_memory = shared.data();
  for (blockIdx.x = blocks - std::min(blocks, emulated_blocks); blockIdx.x < blocks; ++blockIdx.x) {
    std::fill(shared.begin(), shared.end(), Chunk{{~0u, ~0u, ~0u, ~0u}});  // NaN in either type.
    RunBlock(threads, blockIdx.x % 2 == 1);
  }
}

void __syncthreads() { WaitAs(State::kAtBlockBarrier); }
void __syncwarp() { WaitAs(State::kAtWarpBarrier); }

// The target is spoilt at once and filled at the wait, so it may be used neither early nor late.
void CopyAsync(Chunk* shared, const Chunk* global) {
  if (__asan_region_is_poisoned(const_cast<Chunk*>(global), sizeof(Chunk)) ||
      __asan_region_is_poisoned(shared, sizeof(Chunk))) {
    std::fprintf(stderr, "An asynchronous copy is out of bounds\n");
    std::abort();
  }
  fibers[threadIdx.x].pending_copies.emplace_back(shared, *global);
  *shared = {{~0u, ~0u, ~0u, ~0u}};
}

void WaitForCopies() {
  auto& copies = fibers[threadIdx.x].pending_copies;
  for (const auto& [shared, value] : copies) *shared = value;
  copies.clear();
}

}  // namespace ortdeform::cuda
