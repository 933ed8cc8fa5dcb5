#include "core/attributes.h"

#include <cmath>

#include "core/check.h"

namespace ortdeform {

template <class T>
std::optional<T> Attributes::Find(const char* name) const {
  constexpr std::array kTypes{"an int", "a float", "a list of ints", "of another type"};
  const std::optional<Value> value = lookup_(name);
  if (!value) return std::nullopt;
  if (const T* typed = std::get_if<T>(&*value)) return *typed;
  Refuse(name, " is ", kTypes[value->index()], ", expected ", kTypes[Value(T{}).index()]);
}

int32_t Attributes::Int(const char* name, int64_t least, int64_t most,
                        std::optional<int32_t> fallback) const {
  if (const auto value = Find<int64_t>(name)) {
    return static_cast<int32_t>(ExpectWithin(name, *value, least, most));
  }
  if (!fallback) Refuse("the attribute ", name, " is missing");
  return *fallback;
}

float Attributes::Float(const char* name, float fallback) const {
  const float value = Find<float>(name).value_or(fallback);
  if (!std::isfinite(value)) Refuse(name, " is ", value, ", expected a finite number");
  return value;
}

std::optional<std::vector<int64_t>> Attributes::Ints(const char* name, size_t count, int64_t least,
                                                     int64_t most) const {
  auto values = Find<std::vector<int64_t>>(name);
  if (!values) return std::nullopt;
  if (values->size() != count) {
    Refuse(name, " is ", Describe(*values), ", expected ", count, " values");
  }
  for (size_t i = 0; i < count; ++i) {
    ExpectWithin(name + ("[" + std::to_string(i) + "]"), (*values)[i], least, most);
  }
  return values;
}

}  // namespace ortdeform
