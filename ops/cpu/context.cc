#include "cpu/context.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <new>

namespace ortdeform::cpu {

void SerialContext::RunOnThreads(size_t count, const std::function<void()>& body) {
  for (size_t i = 0; i < count; ++i) body();
}

void* SerialContext::Allocate(size_t bytes) {
  return ::operator new(bytes, std::align_val_t{kAlignment});
}

void SerialContext::Free(void* memory) { ::operator delete(memory, std::align_val_t{kAlignment}); }

void RunTasks(Context& context, int64_t count, const std::function<Task()>& make_task) {
  std::atomic<int64_t> next{0};
  std::once_flag failed;
  std::exception_ptr failure;
  context.RunOnThreads(static_cast<size_t>(std::min(count, context.ExpectedThreads())), [&] {
    try {
      int64_t index = next++;
      if (index >= count) return;
      const Task task = make_task();
      for (; index < count; index = next++) task(index);
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ortdeform::cpu
