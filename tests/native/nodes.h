// Running a node as a host would, with every buffer exactly as large as it was asked to be.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/attributes.h"
#include "core/tensor.h"

namespace ortdeform::testing {

struct Array {
  Shape shape;
  DataType type;
  std::vector<uint8_t> bytes;
};

struct Node {
  std::string op_type;
  std::map<std::string, Attributes::Value> attributes;
  std::array<std::optional<Array>, kMaxInputs> inputs;
  bool has_constant_weights = false;
};

struct Host {
  int64_t threads = 1;
  int64_t allocations = -1;  // That many succeed. -1 is no limit.
  uint8_t filler = 0;        // What new memory holds.
};

using Kernel = std::function<Array(const Host&)>;

// `node` must outlive the result.
Kernel Open(const Node& node, const std::string& isa);

size_t SizeOf(DataType type);

}  // namespace ortdeform::testing
