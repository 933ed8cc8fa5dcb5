#include "nodes.h"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <future>

#include "cpu/operators.h"

namespace ortdeform::testing {
namespace {

constexpr size_t kMostBytes = 1 << 26;

class HostContext final : public cpu::Context {
 public:
  explicit HostContext(const Host& host) : host_(host), allocations_(host.allocations) {
    most_threads = expected_threads = host.threads;
  }

  void RunOnThreads(size_t count, const cpu::ThreadBody& body) override {
    std::vector<std::future<void>> others;
    for (size_t i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, body, i));
    if (count > 0) body(0);
  }
  void* Allocate(size_t bytes) override {
    if (allocations_-- == 0 || bytes > kMostBytes) throw std::bad_alloc();
    return std::memset(heap_.Allocate(bytes), host_.filler, bytes);
  }
  void Free(void* memory) override { heap_.Free(memory); }

 private:
  Host host_;
  std::atomic<int64_t> allocations_;
  cpu::Heap heap_;
};

template <class Operator>
Kernel OpenAs(const Node& node) {
  Inputs inputs, constants;
  for (size_t i = 0; i < kMaxInputs; ++i) {
    if (const auto& array = node.inputs[i])
      inputs[i] = {array->bytes.data(), array->shape, array->type};
  }
  if (node.has_constant_weights) constants[1] = inputs[1];
  const Attributes attributes([&](const char* name) -> std::optional<Attributes::Value> {
    const auto found = node.attributes.find(name);
    return found == node.attributes.end() ? std::nullopt : std::optional(found->second);
  });
  return [op = std::make_shared<Operator>(attributes, constants), inputs](const Host& host) {
    HostContext context(host);
    Array output;
    op->Run(context, inputs, [&](const Shape& shape) {
      const size_t bytes = ElementCount(shape) * SizeOf(inputs[0]->type);
      if (bytes > kMostBytes) throw std::bad_alloc();
      output = {shape, inputs[0]->type, std::vector<uint8_t>(bytes, host.filler)};
      return output.bytes.data();
    });
    return output;
  };
}

}  // namespace

size_t SizeOf(DataType type) {
  if (type == DataType::kBool) return 1;
  return type == DataType::kInt64 ? 8 : type == DataType::kFloat32 ? 4 : 2;
}

Kernel Open(const Node& node, const std::string& isa) {
  setenv("ORTDEFORM_ISA", isa.c_str(), 1);
  Kernel kernel;
  cpu::ForEachOperator([&](auto tag) {
    using Operator = typename decltype(tag)::Type;
    if (node.op_type == Operator::Node::kName) kernel = OpenAs<Operator>(node);
  });
  return kernel;
}

}  // namespace ortdeform::testing
