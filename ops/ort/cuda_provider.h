// Lends the CUDA provider's device, stream and arena to the kernels.
#pragma once

#include "cuda/context.h"
#include "ort/allocator.h"
#include "ort/node.h"

namespace ortdeform::ort {

// ONNX Runtime 1.18 brought `use_tf32`, scratch memory on a stream, and a kernel's allocator.
inline constexpr uint32_t kCudaApiVersion = 18;

class CudaContext final : public WithAllocator<cuda::Context> {
 public:
  explicit CudaContext(OrtKernelContext* context) : CudaContext(context, MemoryOfDevice(context)) {}

  // The arena then knows which stream uses the memory, and gives it to no other run too early.
  void* Allocate(size_t bytes) override {
    void* memory = nullptr;
    Ort::ThrowOnError(
        Ort::GetApi().KernelContext_GetScratchBuffer(context_, memory_, bytes, &memory));
    return Expect(memory, bytes);
  }

 private:
  // From cuda_resource.h, which not every package of ONNX Runtime's headers has.
  static constexpr int kResourceVersion = 3, kDeviceId = 10004, kUseTf32 = 10011;

  CudaContext(OrtKernelContext* context, Ort::MemoryInfo memory)
      : WithAllocator(Ort::KernelContext(context).GetAllocator(*memory)),
        context_(context),
        memory_(std::move(memory)) {
    device = memory_.GetDeviceId();
    stream = Ort::KernelContext(context).GetGPUComputeStream();
    allows_tf32 = Setting(context, kUseTf32) != 0;
  }

  static Ort::MemoryInfo MemoryOfDevice(const OrtKernelContext* context) {
    return {"Cuda", OrtArenaAllocator, Setting(context, kDeviceId), OrtMemTypeDefault};
  }

  // A small setting comes back as the pointer's own value.
  static int Setting(const OrtKernelContext* context, int id) {
    void* value = nullptr;
    Ort::ThrowOnError(
        Ort::GetApi().KernelContext_GetResource(context, kResourceVersion, id, &value));
    return static_cast<int>(reinterpret_cast<intptr_t>(value));
  }

  const OrtKernelContext* context_;
  Ort::MemoryInfo memory_;
};

template <class Operator>
class OnCuda : public Operator {
 public:
  static constexpr const char* kProvider = "CUDAExecutionProvider";

  explicit OnCuda(const OrtKernelInfo* info)
      : Operator(AttributesOf(info), ConstantInputsOf(info, OrtMemoryInfoDeviceType_GPU),
                 SetupOf(info)) {}

  static CudaContext ContextOf(OrtKernelContext* context) { return CudaContext(context); }

 private:
  // No stream exists yet, so packing uses the default one, and waits for it.
  static std::unique_ptr<cuda::Context> SetupOf(const OrtKernelInfo* info) {
    OrtAllocator* allocator = nullptr;
    Ort::ThrowOnError(Ort::GetApi().KernelInfoGetAllocator(info, OrtMemTypeDefault, &allocator));
    auto setup = std::make_unique<WithAllocator<cuda::Context>>(allocator);
    setup->device = Ort::ConstMemoryInfo(allocator->Info(allocator)).GetDeviceId();
    return setup;
  }
};

}  // namespace ortdeform::ort
