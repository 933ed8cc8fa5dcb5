// The device, stream and memory that a CUDA kernel borrows from its caller. Hosts include this
// without any CUDA header.
#pragma once

#include <optional>
#include <string>

#include "core/memory.h"

namespace ortdeform::cuda {

// How a convolution's matrix product is cut into blocks: a tile, and the parts of its depth.
struct Tiling {
  int pixels, channels, splits;
};

// Memory that is freed may still be in use by the stream, so it may only be reused in its order.
class Context : public Allocator {
 public:
  int device = 0;
  void* stream = nullptr;
  bool allows_tf32 = false;
  std::optional<Tiling> forced_tiling;  // Lets tests and the sweep choose a tile by its size.
  int trial = 0;                        // See DeformConv::trial.
};

struct DeviceTraits {
  int multiprocessors;
  int shared_bytes;  // The most that one block may have.
  bool has_tf32;
};

DeviceTraits TraitsOf(int device);

// Why the kernels cannot run on a device, or nothing if they can.
std::string DeviceProblem(int device);

// Not for use during a run.
void Synchronize(const Context& context);

// Makes a device the thread's current one, as ONNX Runtime's own kernels do. Going back afterwards
// would open a context on device 0, which is what a fresh thread reports.
void UseDevice(int device);

}  // namespace ortdeform::cuda
