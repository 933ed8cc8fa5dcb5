// Stands in for ONNX Runtime and its CUDA provider, as their source of 1.32 behaves.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "ort/later_api.h"

struct OrtStatus {
  std::string message;
};

namespace ortdeform::testing {

struct Runtime {
  bool is_plugin_form = false, use_tf32 = true;
  int device = 0;
  size_t free_bytes = 1000;
  std::map<std::string, std::string> configuration;
  std::map<void*, size_t> in_use;
  int allocations_on_the_stream = 0;
};
inline Runtime runtime;
inline int the_stream;

inline void* FromArena(size_t bytes, const void* stream) {
  if (bytes > runtime.free_bytes) {
    if (runtime.is_plugin_form) return nullptr;
    throw std::runtime_error("Failed to allocate memory");
  }
  void* const memory = new char[bytes];
  runtime.free_bytes -= runtime.in_use[memory] = bytes;
  runtime.allocations_on_the_stream += stream == &the_stream;
  return memory;
}

// A table of an earlier version, with room for a later one's functions.
template <class Table>
struct Longer {
  Table table{};
  void* more[ort::later::kGetSyncStream]{};

  template <class Function>
  void Set(size_t place, Function* function) {
    std::memcpy(reinterpret_cast<char*>(this) + place * sizeof(void*), &function, sizeof function);
  }
};

inline OrtAllocator* TheArena() {
  static Longer<OrtAllocator> arena;
  arena.table.Alloc = [](OrtAllocator*, size_t bytes) { return FromArena(bytes, nullptr); };
  arena.table.Info = [](const OrtAllocator*) -> const OrtMemoryInfo* { return nullptr; };
  arena.table.Free = [](OrtAllocator*, void* memory) {
    runtime.free_bytes += runtime.in_use.extract(memory).mapped();
    delete[] static_cast<char*>(memory);
  };
  arena.Set(
      ort::later::kAllocOnStream,
      +[](OrtAllocator*, size_t bytes, void* stream) { return FromArena(bytes, stream); });
  return &arena.table;
}

// Sets a function's last argument to what `answer` makes of the others. None may throw.
#define ANSWER(parameters, answer) \
  [] parameters noexcept -> OrtStatus* { return *out = (answer), nullptr; }

inline void* ResourceOf(int id) {
  if (runtime.is_plugin_form) return nullptr;
  return id == 10011 ? reinterpret_cast<void*>(intptr_t{runtime.use_tf32}) : &the_stream;
}

inline const OrtApi* TheApi() {
  using Run = const OrtKernelContext*;
  using Info = const OrtKernelInfo*;
  static Longer<OrtApi> longer;
  OrtApi& api = longer.table;
  api.CreateStatus = [](OrtErrorCode, const char* message) noexcept {
    return new OrtStatus{message};
  };
  api.ReleaseStatus = [](OrtStatus* status) { delete status; };
  api.ReleaseAllocator = [](OrtAllocator*) {};
  api.KernelInfoGetAllocator = ANSWER((Info, OrtMemType, OrtAllocator * *out), TheArena());
  api.AllocatorAlloc = [](OrtAllocator* arena, size_t bytes, void** out) noexcept -> OrtStatus* {
    try {
      return *out = arena->Alloc(arena, bytes), nullptr;
    } catch (const std::exception& error) {
      return new OrtStatus{error.what()};
    }
  };
  api.AllocatorFree = [](OrtAllocator* arena, void* memory) noexcept -> OrtStatus* {
    return arena->Free(arena, memory), nullptr;
  };
  api.GetErrorMessage = [](const OrtStatus* status) noexcept { return status->message.c_str(); };
  api.GetErrorCode = [](const OrtStatus*) noexcept { return ORT_FAIL; };
  api.MemoryInfoGetId = ANSWER((const OrtMemoryInfo*, int* out), runtime.device);
  api.KernelContext_GetGPUComputeStream = ANSWER((Run, void** out), &the_stream);
  api.KernelContext_GetResource = ANSWER((Run, int, int id, void** out), ResourceOf(id));
  api.KernelContext_GetScratchBuffer =
      ANSWER((Run, const OrtMemoryInfo*, size_t bytes, void** out), FromArena(bytes, &the_stream));
  longer.Set(ort::later::kGetSyncStream, +ANSWER((Run, void** out), &the_stream));
  longer.Set(ort::later::kGetConfigEntries, +ANSWER((Info, void** out), &runtime.configuration));
  longer.Set(ort::later::kReleaseKeyValuePairs, +[](void*) {});
  longer.Set(
      ort::later::kGetKeyValue, +[](const void*, const char* key) {
        return runtime.configuration.count(key) ? runtime.configuration[key].c_str() : nullptr;
      });
  return &api;
}

}  // namespace ortdeform::testing
