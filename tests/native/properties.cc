#include "properties.h"

#include <cstdio>
#include <cstdlib>
#include <future>
#include <stdexcept>

#include "cpu/isa.h"
#include "draw_node.h"

namespace ortdeform::testing {
namespace {

void Expect(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "This does not hold: %s\n", property);
  std::abort();
}

// Any other exception ends the program.
template <class Body>
std::optional<Array> UnlessRefused(const Body& body) {
  try {
    return body();
  } catch (const std::invalid_argument&) {
  } catch (const std::bad_alloc&) {
  }
  return std::nullopt;
}

float FloatAt(const Array& array, size_t index) {
  float value;
  std::memcpy(&value, &array.bytes[index * sizeof(float)], sizeof(float));
  return value;
}

bool IsNan(const Array& array, size_t index) {
  if (array.type == DataType::kFloat32) return std::isnan(FloatAt(array, index));
  return ((array.bytes[2 * index + 1] & 0x7F) << 8 | array.bytes[2 * index]) > 0x7C00;
}

// Which NaN comes out is left open.
bool AreSame(const Array& first, const Array& second) {
  const size_t size = SizeOf(first.type);
  for (size_t i = 0; i < first.bytes.size() / size; ++i) {
    const bool differ = std::memcmp(&first.bytes[i * size], &second.bytes[i * size], size) != 0;
    if (differ && !(IsNan(first, i) && IsNan(second, i))) return false;
  }
  return true;
}

bool AreClose(const Array& first, const Array& second, float tolerance) {
  for (size_t i = 0; i < first.bytes.size() / sizeof(float); ++i) {
    if (!(std::abs(FloatAt(first, i) - FloatAt(second, i)) <= tolerance)) return false;
  }
  return true;
}

bool IsSet(const Node& node, const char* flag) {
  const auto found = node.attributes.find(flag);
  return found != node.attributes.end() && std::get<int64_t>(found->second);
}

// A failed allocation, and then two runs at once, on a kernel that has not packed its weights yet.
void CheckUnderStrain(const Node& node, const char* isa, const Host& host, const Array& expected) {
  const Kernel kernel = Open(node, isa);
  const std::optional<Array> starved = UnlessRefused([&] { return kernel(host); });
  Expect(!starved || AreSame(*starved, expected), "a run is either refused or right");
  const Host fed{host.threads, -1, host.filler};
  std::future<Array> other = std::async(std::launch::async, kernel, fed);
  Expect(AreSame(kernel(fed), expected) && AreSame(other.get(), expected),
         "neither threads, nor what memory held, nor an earlier failure change the result");
}

}  // namespace

bool CheckProperties(const uint8_t* data, size_t size) {
  NodeDrawer draw(data, size);
  const Node& node = draw.node();
  const std::vector<cpu::Isa> isas = cpu::AvailableIsas();
  std::vector<std::optional<Array>> results;
  for (cpu::Isa isa : isas) {
    results.push_back(UnlessRefused([&] { return Open(node, Name(isa))(Host{}); }));
    Expect(results.back() || !draw.is_tame(), "a valid node runs");
    Expect(results.back().has_value() == results[0].has_value(), "all refuse the same nodes");
    if (!draw.is_tame()) continue;
    const float tolerance = IsSet(node, "int8") ? 0.05f : IsSet(node, "int16") ? 5e-4f : 1e-4f;
    Expect(AreClose(*results.back(), *results[0], tolerance), "all agree");
  }
  if (!results[0]) return false;

  const size_t chosen = draw.Int(0, isas.size() - 1);
  const Host host{draw.Int(1, 4), draw.Int(0, 6), 0xFF};
  CheckUnderStrain(node, Name(isas[chosen]), host, *results[chosen]);
  return true;
}

}  // namespace ortdeform::testing
