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

// By ONNX's numbers. A host may give any other of those, to have it refused.
enum class DataType { kFloat32 = 1, kInt64 = 7, kBool = 9, kFloat16 = 10 };

// What a node may multiply in. A back end that has no such kernel for it uses floating point.
enum class Precision { kFloat32, kInt16, kInt8 };

// A dense, row-major tensor that the host owns.
struct Tensor {
  const void* data;
  Shape shape;
  DataType type;

  bool operator==(const Tensor& other) const {
    return data == other.data && shape == other.shape && type == other.type;
  }
};

inline constexpr size_t kMaxInputs = 8;

// In the node's order. An input that was left out is empty.
using Inputs = std::array<std::optional<Tensor>, kMaxInputs>;

// Null for an input that was left out.
template <class T>
const T* DataOf(const std::optional<Tensor>& input) {
  return input ? static_cast<const T*>(input->data) : nullptr;
}

}  // namespace ortdeform
