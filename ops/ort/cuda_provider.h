// Lends the CUDA provider's device, stream and arena to the kernels.
#pragma once

#include <cctype>

#include "cuda/context.h"
#include "ort/allocator.h"
#include "ort/later_api.h"
#include "ort/node.h"

namespace ortdeform::ort {

// ONNX Runtime 1.18 brought `use_tf32`, scratch memory on a stream, and a kernel's allocator.
inline constexpr uint32_t kCudaApiVersion = 18;

// A kernel's own allocator is the provider's arena, and the one thing that tells the device under
// both forms of the provider.
class DeviceArena final : public WithAllocator<cuda::Context> {
 public:
  explicit DeviceArena(const OrtKernelInfo* info) : WithAllocator(AllocatorOf(info)) {
    device = Ort::ConstMemoryInfo(memory()).GetDeviceId();
  }

  // The arena then knows which stream uses the memory, and gives it to no other run too early.
  void* AllocateFor(const OrtKernelContext* run, size_t bytes) {
    if (CanAllocateOnStream()) return Expect(AllocateOnStream(allocator(), run, bytes), bytes);
    // A full arena ends the process from within the older function, so room is made sure of first.
    Free(Allocate(bytes));
    void* scratch = nullptr;
    Ort::ThrowOnError(Ort::GetApi().KernelContext_GetScratchBuffer(run, memory(), bytes, &scratch));
    return Expect(scratch, bytes);
  }

 private:
  static OrtAllocator* AllocatorOf(const OrtKernelInfo* info) {
    OrtAllocator* allocator = nullptr;
    Ort::ThrowOnError(Ort::GetApi().KernelInfoGetAllocator(info, OrtMemTypeDefault, &allocator));
    return allocator;
  }

  const OrtMemoryInfo* memory() { return allocator()->Info(allocator()); }
};

class CudaContext final : public cuda::Context {
 public:
  // The provider's plugin form has no resources, and its `use_tf32` is in the configuration.
  CudaContext(OrtKernelContext* run, DeviceArena& arena, bool is_tf32_configured)
      : run_(run), arena_(arena) {
    device = arena.device;
    stream = Ort::KernelContext(run).GetGPUComputeStream();
    allows_tf32 = Resource(kAlwaysThere) ? Resource(kUseTf32) != nullptr : is_tf32_configured;
  }

  void* Allocate(size_t bytes) override { return arena_.AllocateFor(run_, bytes); }
  void Free(void* memory) override { arena_.Free(memory); }

 private:
  // From cuda_resource.h, which not every package of ONNX Runtime's headers has. The second is the
  // stream's deferred allocator.
  static constexpr int kResourceVersion = 3, kAlwaysThere = 10003, kUseTf32 = 10011;

  // A small setting comes back as the pointer's own value.
  void* Resource(int id) const {
    void* value = nullptr;
    Ort::ThrowOnError(Ort::GetApi().KernelContext_GetResource(run_, kResourceVersion, id, &value));
    return value;
  }

  const OrtKernelContext* run_;
  DeviceArena& arena_;
};

// As the provider's plugin form reads it.
inline bool IsTf32Configured(const OrtKernelInfo* info) {
  for (const char* key : {"ep.cuda.use_tf32", "use_tf32"}) {
    if (std::optional<std::string> value = ConfigEntry(info, key)) {
      for (char& letter : *value) letter = std::toupper(static_cast<unsigned char>(letter));
      return value != "0" && value != "FALSE";
    }
  }
  return true;
}

template <class Operator>
class OnCuda : public Operator {
 public:
  static constexpr const char* kProvider = "CUDAExecutionProvider";

  // Constants are on the device by now. No stream exists yet, so packing uses the default one, and
  // waits for it.
  explicit OnCuda(const OrtKernelInfo* info)
      : Operator(AttributesOf(info), ConstantInputsOf(info, OrtMemoryInfoDeviceType_GPU),
                 std::make_unique<DeviceArena>(info)),
        arena_(std::make_unique<DeviceArena>(info)),
        is_tf32_configured_(IsTf32Configured(info)) {}

  CudaContext ContextOf(OrtKernelContext* run) const { return {run, *arena_, is_tf32_configured_}; }

 private:
  std::unique_ptr<DeviceArena> arena_;
  bool is_tf32_configured_;
};

}  // namespace ortdeform::ort
