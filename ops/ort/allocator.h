// One of ONNX Runtime's allocators, whose handle is ours to release.
#pragma once

#include <new>

#include "ort/api.h"

namespace ortdeform::ort {

// `Interface` is a kernel's context. The allocator's memory is on that kernel's device.
template <class Interface>
class WithAllocator : public Interface {
 public:
  explicit WithAllocator(OrtAllocator* allocator) : allocator_(allocator) {}

  void* Allocate(size_t bytes) override { return Expect(allocator_.Alloc(bytes), bytes); }
  void Free(void* memory) override { allocator_.Free(memory); }

 protected:
  OrtAllocator* allocator() const { return allocator_; }

  static void* Expect(void* memory, size_t bytes) {
    if (!memory && bytes > 0) throw std::bad_alloc();
    return memory;
  }

 private:
  Ort::detail::AllocatorImpl<OrtAllocator> allocator_;  // Ort::Allocator cannot adopt a pointer.
};

}  // namespace ortdeform::ort
