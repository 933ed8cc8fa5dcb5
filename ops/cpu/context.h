// The threads and memory that a kernel borrows from its caller.
#pragma once

#include <functional>

#include "core/arithmetic.h"
#include "core/memory.h"

namespace ortdeform::cpu {

using ThreadBody = std::function<void(size_t index)>;

class Context : public Allocator {
 public:
  // Calls `body`, which does not throw, for 0 to `count` - 1, on as many threads as there are.
  virtual void RunOnThreads(size_t count, const ThreadBody& body) = 0;

  // Neither changes a result. Tasks are dealt out to as many threads as there may be. Splitting
  // work costs time and memory, so that is only done for as many as are expected.
  int64_t most_threads = 1, expected_threads = 1;
};

// For what outlives a run, such as packed weights.
class Heap : public Allocator {
 public:
  void* Allocate(size_t bytes) override;
  void Free(void* memory) override;
};

using Task = std::function<void(int64_t index)>;

// Runs tasks 0 to `count` - 1. Each thread starts on a run of its own, so that it mostly reads what
// it wrote in the step before, and then helps the others. A thread that finds work calls
// `make_task` once, which is the place to take scratch memory.
void RunTasks(Context& context, int64_t count, const std::function<Task()>& make_task);

inline void ParallelFor(Context& context, int64_t count, const Task& task) {
  RunTasks(context, count, [&] { return std::cref(task); });
}

// RunTasks with one Worker(arguments...) for each thread, whose Run(index) does a task.
template <class Worker, class... Arguments>
void RunWorkers(Context& context, int64_t count, const Arguments&... arguments) {
  RunTasks(context, count, [&] {
    return [worker = std::make_shared<Worker>(context, arguments...)](int64_t index) {
      worker->Run(index);
    };
  });
}

}  // namespace ortdeform::cpu
