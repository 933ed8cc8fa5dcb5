// run_nodes ISA: runs each node on the standard input. tests/helpers/arm.py writes them.
#include <iostream>

#include "nodes.h"

namespace {

using namespace ortdeform;

template <class T>
T Read() {
  T value{};
  std::cin >> value;
  return value;
}

Shape ReadList() {
  Shape list(Read<size_t>());
  for (int64_t& value : list) std::cin >> value;
  return list;
}

void ReadBody(testing::Node& node) {
  node.has_constant_weights = Read<bool>();
  for (int left = Read<int>(); left > 0; --left) {
    Attributes::Value& value = node.attributes[Read<std::string>()];
    const auto kind = Read<std::string>();
    if (kind == "int") value = Read<int64_t>();
    if (kind == "float") value = Read<float>();
    if (kind == "list") value = ReadList();
  }
  for (int left = Read<int>(); left > 0; --left) {
    testing::Array& array = node.inputs[Read<size_t>()].emplace();
    array.type = DataType{Read<int>()};
    array.shape = ReadList();
    array.bytes.resize(ElementCount(array.shape) * testing::SizeOf(array.type));
    std::cin.ignore().read(reinterpret_cast<char*>(array.bytes.data()), array.bytes.size());
  }
}

}  // namespace

int main(int count, char** arguments) {
  for (testing::Node node; std::cin >> node.op_type; node = {}) {
    ReadBody(node);
    const testing::Array output = testing::Open(node, count > 1 ? arguments[1] : "")({2});
    for (int64_t size : output.shape) std::cout << size << ' ';
    std::cout << '\n';
    std::cout.write(reinterpret_cast<const char*>(output.bytes.data()), output.bytes.size())
        .flush();
  }
}
