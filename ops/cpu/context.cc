#include "cpu/context.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <new>
#include <optional>
#include <vector>

namespace ortdeform::cpu {

void* Heap::Allocate(size_t bytes) { return ::operator new(bytes, std::align_val_t{kAlignment}); }

void Heap::Free(void* memory) { ::operator delete(memory, std::align_val_t{kAlignment}); }

namespace {

// One thread's run of tasks. It takes them from the front, and helpers take them from the back, so
// that two threads are never at work on neighbouring memory.
struct alignas(kAlignment) Share {
  std::atomic<int64_t> untaken, front, back;

  std::optional<int64_t> Take(bool is_owner) {
    if (untaken <= 0 || untaken-- <= 0) return std::nullopt;
    return is_owner ? front++ : --back;
  }
};

}  // namespace

void RunTasks(Context& context, int64_t count, const std::function<Task()>& make_task) {
  const int64_t threads = std::min(count, context.most_threads);
  std::vector<Share> shares(threads);
  for (int64_t i = 0; i < threads; ++i) {
    shares[i].front = count * i / threads;
    shares[i].back = count * (i + 1) / threads;
    shares[i].untaken = shares[i].back - shares[i].front;
  }

  std::once_flag failed;
  std::exception_ptr failure;
  context.RunOnThreads(shares.size(), [&](size_t own) {
    try {
      Task task;
      for (size_t turn = 0; turn < shares.size(); ++turn) {
        Share& share = shares[(own + turn) % shares.size()];
        while (const std::optional<int64_t> index = share.Take(turn == 0)) {
          if (!task) task = make_task();
          task(*index);
        }
      }
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ortdeform::cpu
