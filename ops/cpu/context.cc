#include "cpu/context.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <new>
#include <vector>

namespace ortdeform::cpu {

void SerialContext::RunOnThreads(size_t count, const ThreadBody& body) {
  for (size_t i = 0; i < count; ++i) body(i);
}

void* SerialContext::Allocate(size_t bytes) {
  return ::operator new(bytes, std::align_val_t{kAlignment});
}

void SerialContext::Free(void* memory) { ::operator delete(memory, std::align_val_t{kAlignment}); }

void RunTasks(Context& context, int64_t count, const std::function<Task()>& make_task) {
  struct alignas(kAlignment) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  const int64_t threads = std::min(count, context.ExpectedThreads());
  std::vector<Share> shares(threads);
  for (int64_t i = 0; i < threads; ++i) {
    shares[i].next = count * i / threads;
    shares[i].end = count * (i + 1) / threads;
  }

  std::once_flag failed;
  std::exception_ptr failure;
  context.RunOnThreads(shares.size(), [&](size_t own) {
    try {
      Task task;
      for (size_t turn = 0; turn < shares.size(); ++turn) {
        Share& share = shares[(own + turn) % shares.size()];
        for (int64_t index; share.next < share.end && (index = share.next++) < share.end;) {
          if (!task) task = make_task();
          task(index);
        }
      }
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ortdeform::cpu
