// The few functions of later runtimes that CUDA uses where it finds them. The headers that we build
// with may lack them, so they are taken from their places in the tables, which never change.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "ort/api.h"

namespace ortdeform::ort {

inline uint32_t runtime_api_version = 0;  // Set when the library is registered.

namespace later {

template <class Function, class Table>
Function* At(const Table& table, size_t place) {
  Function* function;
  std::memcpy(&function, reinterpret_cast<const char*>(&table) + place * sizeof(void*),
              sizeof function);
  return function;
}

inline constexpr size_t kGetKeyValue = 297, kReleaseKeyValuePairs = 300, kGetConfigEntries = 391;
inline constexpr size_t kGetSyncStream = 423, kAllocOnStream = 6;
inline constexpr uint32_t kVersionWithConfig = 24, kVersionWithStreams = 28;

#if ORT_API_VERSION >= 28
static_assert(offsetof(OrtApi, GetKeyValue) == kGetKeyValue * sizeof(void*));
static_assert(offsetof(OrtApi, ReleaseKeyValuePairs) == kReleaseKeyValuePairs * sizeof(void*));
static_assert(offsetof(OrtApi, KernelInfo_GetConfigEntries) == kGetConfigEntries * sizeof(void*));
static_assert(offsetof(OrtApi, KernelContext_GetSyncStream) == kGetSyncStream * sizeof(void*));
static_assert(offsetof(OrtAllocator, AllocOnStream) == kAllocOnStream * sizeof(void*));
#endif

}  // namespace later

// An entry of the session's configuration.
inline std::optional<std::string> ConfigEntry(const OrtKernelInfo* info, const char* key) {
  using namespace later;
  if (runtime_api_version < kVersionWithConfig) return std::nullopt;
  const OrtApi& api = Ort::GetApi();
  void* entries = nullptr;
  Ort::ThrowOnError(
      At<OrtStatus*(const OrtKernelInfo*, void**)>(api, kGetConfigEntries)(info, &entries));
  const std::unique_ptr<void, void (*)(void*)> owner(entries,
                                                     At<void(void*)>(api, kReleaseKeyValuePairs));
  const char* value = At<const char*(const void*, const char*)>(api, kGetKeyValue)(entries, key);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

inline bool CanAllocateOnStream() { return runtime_api_version >= later::kVersionWithStreams; }

// A full arena throws, or gives null.
inline void* AllocateOnStream(OrtAllocator* allocator, const OrtKernelContext* context,
                              size_t bytes) {
  using namespace later;
  void* stream = nullptr;
  Ort::ThrowOnError(At<OrtStatus*(const OrtKernelContext*, void**)>(Ort::GetApi(), kGetSyncStream)(
      context, &stream));
  return At<void*(OrtAllocator*, size_t, void*)>(*allocator, kAllocOnStream)(allocator, bytes,
                                                                             stream);
}

}  // namespace ortdeform::ort
