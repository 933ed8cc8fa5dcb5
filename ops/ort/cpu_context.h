// Lends a session's intra-op thread pool and arena to the CPU kernels.
#pragma once

#include <algorithm>
#include <new>
#include <thread>

#include "cpu/context.h"
#include "ort/api.h"

namespace ortdeform::ort {

class CpuContext final : public cpu::Context {
 public:
  explicit CpuContext(Ort::KernelContext context)
      : context_(context),
        allocator_(context.GetAllocator(
            *Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault))) {}

  void RunOnThreads(size_t count, const cpu::ThreadBody& body) override {
    const auto call = [](void* function, size_t index) {
      (*static_cast<const cpu::ThreadBody*>(function))(index);
    };
    context_.ParallelFor(call, count, 0, const_cast<cpu::ThreadBody*>(&body));
  }

  // The API does not tell the pool's size. More threads than processors would gain nothing.
  int64_t ExpectedThreads() const override {
    static const int64_t processors = std::max(1u, std::thread::hardware_concurrency());
    return processors;
  }

  void* Allocate(size_t bytes) override {
    void* memory = allocator_.Alloc(bytes);
    if (!memory && bytes > 0) throw std::bad_alloc();
    return memory;
  }

  void Free(void* memory) override { allocator_.Free(memory); }

 private:
  Ort::KernelContext context_;
  Ort::detail::AllocatorImpl<OrtAllocator> allocator_;  // Ort::Allocator cannot adopt a pointer.
};

}  // namespace ortdeform::ort
