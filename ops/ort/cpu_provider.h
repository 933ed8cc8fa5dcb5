// Lends the CPU provider's intra-op thread pool and arena to the kernels.
#pragma once

#include <algorithm>
#include <thread>

#include "cpu/context.h"
#include "ort/allocator.h"
#include "ort/node.h"

namespace ortdeform::ort {

class CpuProvider final : public WithAllocator<cpu::Context> {
 public:
  static constexpr const char* kName = "CPUExecutionProvider";

  template <class Operator>
  static Operator* Create(const OrtKernelInfo* info, const char* const* names) {
    return new Operator(AttributesOf(info),
                        ConstantInputsOf(info, names, OrtMemoryInfoDeviceType_CPU));
  }

  explicit CpuProvider(OrtKernelContext* context)
      : WithAllocator(Ort::KernelContext(context).GetAllocator(
            *Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault))),
        context_(context) {}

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

  // The API does not tell the pool's size. More threads than processors would gain nothing.
  int64_t ExpectedThreads() const override {
    static const int64_t processors = std::max(1u, std::thread::hardware_concurrency());
    return processors;
  }

 private:
  Ort::KernelContext context_;
};

}  // namespace ortdeform::ort
