// Memory that a kernel borrows from its caller, on the host or on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace ortdeform {

inline constexpr size_t kAlignment = 64;

class Allocator {
 public:
  virtual ~Allocator() = default;

  // Aligned to kAlignment. Any thread may call these.
  virtual void* Allocate(size_t bytes) = 0;
  virtual void Free(void* memory) = 0;
};

struct ReturnToAllocator {
  Allocator* allocator;
  void operator()(void* memory) const { allocator->Free(memory); }
};

// Uninitialised memory, which must not outlive its allocator.
template <class T>
using Buffer = std::unique_ptr<T[], ReturnToAllocator>;

template <class T>
Buffer<T> Allocate(Allocator& allocator, int64_t count) {
  void* memory = allocator.Allocate(static_cast<size_t>(count) * sizeof(T));
  return {static_cast<T*>(memory), {&allocator}};
}

}  // namespace ortdeform
