// ONNX Runtime's C++ wrappers, over an API table that the host hands us. Nothing links to it.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <stdexcept>

namespace ortdeform::ort {

// That of ONNX Runtime 1.17, the first to lend its thread pool. Only CUDA may use a newer one.
inline constexpr uint32_t kApiVersion = 17;

// Runs `body`, and turns an exception into a status: none may cross the C interface.
template <class Body>
OrtStatus* Guarded(const char* name, const Body& body) noexcept {
  const auto status = [=](OrtErrorCode code, const char* message) {
    char text[1024];  // Memory may just have run out.
    std::snprintf(text, sizeof(text), "%s: %s", name, message);
    return Ort::GetApi().CreateStatus(code, text);
  };
  try {
    body();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return status(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return status(ORT_FAIL, "out of memory");
  } catch (const std::exception& error) {
    return status(ORT_FAIL, error.what());
  } catch (...) {
    return status(ORT_FAIL, "an unknown exception");
  }
}

}  // namespace ortdeform::ort
