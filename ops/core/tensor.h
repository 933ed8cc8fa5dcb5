// The inputs of a node, as any host describes them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

namespace ortdeform {

using Shape = std::vector<int64_t>;

inline int64_t ElementCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

enum class DataType { kFloat32, kFloat16 };

inline const char* Name(DataType type) {
  return type == DataType::kFloat32 ? "float32" : "float16";
}

// A dense, row-major tensor that the host owns.
struct Tensor {
  const void* data;
  Shape shape;
  DataType type;
};

inline constexpr size_t kMaxInputs = 5;

// In the node's order. An input that was left out is empty.
using Inputs = std::array<std::optional<Tensor>, kMaxInputs>;

// Null for an input that was left out.
template <class T>
const T* DataOf(const std::optional<Tensor>& input) {
  return input ? static_cast<const T*>(input->data) : nullptr;
}

}  // namespace ortdeform
