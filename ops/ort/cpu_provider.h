// Lends the CPU provider's intra-op thread pool and arena to the kernels.
#pragma once

#include <algorithm>
#include <thread>

#include "cpu/context.h"
#include "ort/allocator.h"
#include "ort/node.h"

namespace ortdeform::ort {

class CpuContext final : public WithAllocator<cpu::Context> {
 public:
  CpuContext(OrtKernelContext* context, int64_t pool_size)
      : WithAllocator(Ort::KernelContext(context).GetAllocator(
            *Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault))),
        context_(context) {
    constexpr int64_t kMostWithoutHint = 8;
    static const int64_t processors = std::max(1u, std::thread::hardware_concurrency());
    most_threads = pool_size > 0 ? std::min(pool_size, processors) : processors;
    expected_threads = pool_size > 0 ? most_threads : std::min(processors, kMostWithoutHint);
  }

  // The arena puts different threads' scratch side by side. Without a gap, one core's prefetcher
  // runs on into lines that the other is writing, which costs a tenth where they share no cache.
  void* Allocate(size_t bytes) override {
    constexpr size_t kGapBytes = 32 << 10;
    return WithAllocator::Allocate(bytes + kGapBytes);
  }

  void RunOnThreads(size_t count, const cpu::ThreadBody& body) override {
    const auto call = [](void* function, size_t index) {
      (*static_cast<const cpu::ThreadBody*>(function))(index);
    };
    context_.ParallelFor(call, count, 0, const_cast<cpu::ThreadBody*>(&body));
  }

 private:
  Ort::KernelContext context_;
};

// The API does not tell the pool's size, so a host may, on the thread that opens a session.
inline thread_local int64_t hinted_pool_size = 0;

template <class Operator>
class OnCpu : public Operator {
 public:
  static constexpr const char* kProvider = "CPUExecutionProvider";

  explicit OnCpu(const OrtKernelInfo* info)
      : Operator(AttributesOf(info), ConstantInputsOf(info, OrtMemoryInfoDeviceType_CPU)) {}

  CpuContext ContextOf(OrtKernelContext* context) const { return {context, pool_size_}; }

 private:
  int64_t pool_size_ = hinted_pool_size;
};

}  // namespace ortdeform::ort
