#include "core/check.h"

#include <algorithm>

namespace ortdeform {

std::string Describe(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

std::string Describe(DataType type) {
  constexpr std::array kNames{"undefined", "float32", "uint8",  "int8", "uint16",  "int16",
                              "int32",     "int64",   "string", "bool", "float16", "float64"};
  const auto number = static_cast<size_t>(type);
  return number < kNames.size() ? kNames[number] : "of ONNX type " + std::to_string(number);
}

void ExpectType(const InputSchema& input, DataType type, const std::optional<Tensor>& first) {
  const auto refuse = [&](auto... expected) {
    Refuse(input.name, " is ", Describe(type), ", expected ", expected...);
  };
  if (input.type) return type == input.type ? void() : refuse(Describe(*input.type));
  if (type != DataType::kFloat32 && type != DataType::kFloat16) refuse("float32 or float16");
  if (first && type != first->type) refuse(Describe(first->type), " like X");
}

void ExpectRank(const char* input, const Shape& shape, size_t rank, const char* layout) {
  if (shape.size() != rank) Refuse(input, " has shape ", Describe(shape), ", expected ", layout);
}

void ExpectShape(const char* input, const Shape& shape, const Shape& expected, const char* layout) {
  if (shape == expected) return;
  Refuse(input, " has shape ", Describe(shape), ", expected ", Describe(expected), ", which is ",
         layout);
}

int64_t ExpectWithin(const std::string& what, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most)
    Refuse(what, " is ", value, ", expected ", least, " to ", most);
  return value;
}

Shape ExpectBroadcast(const char* input, const Shape& shape, const Shape& with) {
  Shape both = with.size() < shape.size() ? shape : with;
  for (size_t back = 1; back <= std::min(with.size(), shape.size()); ++back) {
    const int64_t own = shape.end()[-back], other = with.end()[-back];
    if (own != other && own != 1 && other != 1) {
      Refuse(input, " has shape ", Describe(shape), ", expected one that broadcasts with ",
             Describe(with));
    }
    both.end()[-back] = other == 1 ? own : other;
  }
  return both;
}

void ExpectCountable(const Shape& shape) {
  if (std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>()) > kMaxElements) {
    Refuse("the output would have shape ", Describe(shape), ", expected at most 2^40 elements");
  }
}

FeatureMap ExpectFeatureMap(const Shape& shape) {
  ExpectRank("X", shape, 4, "[N, C, H, W]");
  const FeatureMap map{shape[0], ExpectWithin("X's channel count", shape[1], 1, kMaxChannels),
                       static_cast<int32_t>(ExpectWithin("X's height", shape[2], 1, kMaxSide)),
                       static_cast<int32_t>(ExpectWithin("X's width", shape[3], 1, kMaxSide))};
  ExpectWithin("X's height times width", shape[2] * shape[3], 1, kMaxPixels);
  return map;
}

}  // namespace ortdeform
