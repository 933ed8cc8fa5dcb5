// A node's attributes, with their types and ranges checked as they are read.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <variant>
#include <vector>

namespace ortdeform {

class Attributes {
 public:
  struct OtherType {};
  using Value = std::variant<int64_t, float, std::vector<int64_t>, OtherType>;
  using Lookup = std::function<std::optional<Value>(const char* name)>;

  explicit Attributes(Lookup lookup) : lookup_(std::move(lookup)) {}

  // Without a fallback, the attribute is required.
  int32_t Int(const char* name, int64_t least, int64_t most,
              std::optional<int32_t> fallback = std::nullopt) const;
  bool Flag(const char* name) const { return Int(name, 0, 1, 0) == 1; }
  float Float(const char* name, float fallback) const;
  std::optional<std::vector<int64_t>> Ints(const char* name, size_t count, int64_t least,
                                           int64_t most) const;

 private:
  template <class T>
  std::optional<T> Find(const char* name) const;

  Lookup lookup_;
};

}  // namespace ortdeform
