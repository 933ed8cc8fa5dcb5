// Any bytes make a node: mostly a valid one, with odd values in it and then sometimes a fault.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <tuple>
#include <utility>

#include "core/arithmetic.h"
#include "nodes.h"

namespace ortdeform::testing {

class NodeDrawer {
 public:
  NodeDrawer(const uint8_t* data, size_t size) : next_(data), end_(data + size) {
    type_ = OneIn(6) ? DataType::kFloat16 : DataType::kFloat32;
    is_wild_ = OneIn(2);
    values_.seed(Int(0, 255));
    const int64_t kind = Int(0, 11);
    kind < 6    ? Convolution()
    : kind < 9  ? Pooling(kind == 8)
    : kind < 11 ? Attention()
                : ConvolutionV3();
    if (kind >= 2 && kind < 6)
      Fuse(kind == 4 ? "FusedConv" : kind == 5 ? "Linear" : "FusedDeformConv");
    if (kind == 6) AsRoiAlign();
    while (OneIn(4)) Spoil();
  }

  const Node& node() const { return node_; }
  // Whether it is valid, and all its values are ordinary ones in float32.
  bool is_tame() const { return !is_wild_ && !is_spoilt_ && type_ == DataType::kFloat32; }

  int64_t Int(int64_t least, int64_t most) {
    return least + (next_ == end_ ? 0 : *next_++) % (most - least + 1);
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr float kOddValues[] = {0,    -1,    -0.5f, 1e-42f, 1e-30f,    255,        1e6f,
                                         3e9f, -3e9f, 3e38f, -3e38f, kInfinity, -kInfinity, NAN};
  static constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  static constexpr int64_t kOddSizes[] = {0,     -1,      1,         2,         3,     257,
                                          65536, 1000000, 1LL << 31, 1LL << 40, kMost, -kMost - 1};

  bool OneIn(int64_t count) { return Int(1, count) == count; }
  int64_t Size(int64_t usual, int64_t most) { return Int(1, OneIn(4) ? most : usual); }
  template <class T, size_t kCount>
  T OneOf(const T (&choices)[kCount]) {
    return choices[Int(0, kCount - 1)];
  }

  Array Values(const Shape& shape, float low, float high) {
    Array array{shape, type_, std::vector<uint8_t>(ElementCount(shape) * SizeOf(type_))};
    const uint32_t odd_one_in = is_wild_ && OneIn(2) ? OneOf({1, 3, 50, 2000}) : 0;
    const float common = OneOf(kOddValues);
    for (int64_t i = 0, count = ElementCount(shape); i < count; ++i) {
      float value = low + (high - low) * static_cast<float>(values_() % 1024) / 1024;
      if (odd_one_in && values_() % odd_one_in == 0) {
        value = odd_one_in == 1 ? common : kOddValues[values_() % std::size(kOddValues)];
      }
      Set(array, i, value);
    }
    return array;
  }

  static Array Integers(const Shape& shape, const std::vector<int64_t>& values) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
    return {shape, DataType::kInt64, {bytes, bytes + values.size() * sizeof(int64_t)}};
  }

  static void Set(Array& array, int64_t index, float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof(bits));
    if (array.type == DataType::kFloat16) {  // Roughly the same number.
      const int32_t magnitude = static_cast<int32_t>((bits & 0x7FFFFFFF) >> 13) - (112 << 10);
      bits = (bits >> 31 << 15) | (std::isnan(value) ? 0x7E00 : std::clamp(magnitude, 0, 0x7C00));
    }
    std::memcpy(&array.bytes[index * SizeOf(array.type)], &bits, SizeOf(array.type));
  }

  void Convolution() {
    const bool is_usual = OneIn(4);  // Wide and 3 x 3, as Winograd's form needs.
    const int64_t batch = Int(0, 8) ? Size(1, 3) : 0;
    const int64_t groups = !is_usual && OneIn(2) ? Size(3, 40) : 1;
    const bool is_int8 = OneIn(3), has_logits = OneIn(4), is_narrow = groups > 3;
    const int64_t inputs =
        64 * is_usual + (is_int8 ? 4 * Size(2, is_narrow ? 2 : 40) : Size(4, is_narrow ? 8 : 150));
    const int64_t outputs = is_narrow ? inputs * Int(1, 2) : Size(20, 150);
    int64_t offset_groups = OneIn(2) ? Size(4, 32) : 1;
    while (groups * inputs % offset_groups) --offset_groups;

    Shape kernel, strides, dilations, pads(4), size, out;
    for (int axis = 0; axis < 2; ++axis) {
      kernel.push_back(Size(3, 4)), strides.push_back(Size(1, 4)), dilations.push_back(Size(1, 4));
      if (is_usual) kernel[axis] = 3, strides[axis] = dilations[axis] = 1;
      const int64_t padding = (pads[axis] = Int(0, 2)) + (pads[axis + 2] = Int(0, 2));
      const int64_t window = dilations[axis] * (kernel[axis] - 1) + 1;
      size.push_back(std::max(Size(5, axis ? 40 : 8), window - padding));
      out.push_back((size[axis] + padding - window) / strides[axis] + 1);
    }
    node_.op_type = "DeformConv";
    node_.attributes = {{"strides", strides},
                        {"dilations", dilations},
                        {"pads", pads},
                        {"group", groups},
                        {"offset_group", offset_groups},
                        {"relu", Int(0, 1)},
                        {"int8", int64_t{is_int8}},
                        {"mask_in_offset", int64_t{has_logits}}};
    if (OneIn(4)) node_.attributes["kernel_shape"] = kernel;
    node_.has_constant_weights = is_int8 || OneIn(2);

    const int64_t taps = offset_groups * kernel[0] * kernel[1];
    const float weight = 1 / std::sqrt(static_cast<float>(inputs * kernel[0] * kernel[1]));
    auto& in = node_.inputs;
    auto [x, weights, offset, bias, mask] = std::tie(in[0], in[1], in[2], in[3], in[4]);
    x = Values({batch, groups * inputs, size[0], size[1]}, OneIn(2) ? 0 : -1, 1);
    weights = Values({groups * outputs, inputs, kernel[0], kernel[1]}, -weight, weight);
    offset = Values({batch, (has_logits ? 3 : 2) * taps, out[0], out[1]}, -4, 4);
    if (OneIn(2)) bias = Values({groups * outputs}, -1, 1);
    if (!has_logits && OneIn(2)) mask = Values({batch, taps, out[0], out[1]}, OneIn(2) ? 0 : -1, 1);
  }

  // Turns a convolution into one of the fused layers.
  void Fuse(const std::string& op_type) {
    auto& in = node_.inputs;
    const Shape x = in[0]->shape, weights = in[1]->shape;
    Shape sums{x[0], weights[0], in[2]->shape[2], in[2]->shape[3]};
    node_.op_type = op_type;
    node_.has_constant_weights |= OneIn(2);
    node_.attributes.insert({{"int16", int64_t{!OneIn(4)}}, {"activation", Int(0, 6)}});
    if (op_type != "FusedDeformConv") {
      in[2] = std::exchange(in[3], {}), in[4].reset();
      node_.attributes.erase("int8");
    }
    if (op_type == "Linear") {
      const int64_t channels = Size(40, 200) * Size(1, 3), is_transposed = Int(0, 1);
      const float weight = 1 / std::sqrt(static_cast<float>(channels));
      node_.attributes["transposed"] = is_transposed;
      sums = {x[0], x[3], weights[0]};
      in[0] = Values({x[0], x[3], channels}, -1, 1);
      in[1] = Values(is_transposed ? Shape{sums[2], channels} : Shape{channels, sums[2]}, -weight,
                     weight);
    }
    auto& residual = in[op_type == "FusedDeformConv" ? 5 : 3];
    if (OneIn(4)) sums[Int(0, sums.size() - 1)] = 1;
    if (OneIn(2)) residual = Values(sums, -1, 1);
    if (op_type == "Linear") return;
    node_.attributes["channels_last_y"] = Int(0, 1);
    MaybeTurn(in[0], "channels_last_x"), MaybeTurn(residual, "channels_last_residual");
  }

  void MaybeTurn(std::optional<Array>& map, const char* flag) {
    if (!map || OneIn(2)) return;
    node_.attributes[flag] = int64_t{1};
    std::rotate(map->shape.begin() + 1, map->shape.begin() + 2, map->shape.end());
  }

  void AsRoiAlign() {
    auto& attributes = node_.attributes;
    const int64_t count = node_.inputs[1]->shape[0], batch = node_.inputs[0]->shape[0];
    node_.op_type = "RoiAlign";
    attributes.insert({{"output_height", attributes["pooled_height"]},
                       {"output_width", attributes["pooled_width"]},
                       {"output_half_pixel", Int(0, 1)}});
    attributes["sampling_ratio"] = Int(0, 4);
    node_.inputs[1] = Values({count, 4}, -10, 50);
    Shape images(count);
    for (int64_t& image : images)
      image = is_wild_ && OneIn(20) ? Int(-1, batch) : Int(0, batch - 1);
    node_.inputs[2] = Integers({count}, images);
  }

  void Pooling(bool is_position_sensitive) {
    const int64_t batch = Size(1, 3), height = Size(6, 24), width = Size(6, 24);
    const int64_t count = Int(0, 8) ? Size(3, 30) : 0, bins = Size(3, 8);
    int64_t channels = Size(5, 150);
    Shape offsets{count, 2, bins, Size(3, 8)};
    if (is_position_sensitive) {
      const int64_t classes = Size(1, 3), group = Size(2, 3), parts = Int(0, 5);
      const int64_t output_dim = classes * CeilDiv(channels, classes * group);
      node_.op_type = "DeformPSRoIPool";
      node_.attributes = {{"output_dim", output_dim},
                          {"group_size", group},
                          {"pooled_size", bins},
                          {"part_size", parts},
                          {"sample_per_part", Size(2, 6)}};
      channels = output_dim * group * group;
      offsets = {count, 2 * classes, parts ? parts : bins, parts ? parts : bins};
    } else {
      node_.op_type = "DeformRoIPool";
      node_.attributes = {
          {"pooled_height", bins}, {"pooled_width", offsets[3]}, {"sampling_ratio", Int(-1, 4)}};
    }
    for (const char* name : {"spatial_scale", "gamma"}) {
      node_.attributes[name] =
          is_wild_ && OneIn(4) ? OneOf(kOddValues) : OneOf({1.0f, 0.25f, 0.1f});
    }
    node_.inputs[0] = Values({batch, channels, height, width}, -1, 1);
    Array& rois = *(node_.inputs[1] = Values({count, 5}, -10, 50));
    for (int64_t i = 0; i < count; ++i) {
      if (!is_wild_ || !OneIn(20)) Set(rois, 5 * i, static_cast<float>(Int(0, batch) - 1));
    }
    if (!OneIn(4)) node_.inputs[2] = Values(offsets, -3, 3);
  }

  void Attention() {
    const int64_t batch = Int(0, 8) ? Size(1, 3) : 0, queries = Int(0, 8) ? Size(5, 90) : 0;
    const int64_t heads = Size(2, 8), levels = Size(2, 5), form = Int(0, 2), equal = Size(4, 9);
    Shape sides, counts;
    int64_t pixels = 0, points = 0;
    for (int64_t level = 0; level < levels; ++level) {
      sides.insert(sides.end(), {Size(3, 12), Size(3, 12)});
      counts.push_back(form == 0 ? Size(4, 200) : equal);
      pixels += sides.back() * sides.end()[-2], points += counts.back();
    }
    for (Shape* table : {&sides, &counts}) {
      if (is_wild_ && OneIn(8)) (*table)[Int(0, table->size() - 1)] = OneOf(kOddSizes);
    }
    Shape places{batch, queries, heads, points, 2};
    if (form == 2) places = {batch, queries, heads, levels, equal, 2};
    node_.op_type = "DeformAttention";
    node_.attributes = {{"softmax", Int(0, 1)}};
    auto& in = node_.inputs;
    in[0] = Values({batch, pixels, heads, OneIn(2) ? 8 * Size(4, 9) : Size(9, 70)}, -1, 1);
    in[1] = Integers({levels, 2}, sides);
    in[2] = Values(places, -0.3f, 1.3f);
    in[3] = Values({batch, queries, heads, points}, -0.3f, 0.3f);
    if (form == 0) in[4] = Integers({levels}, counts);
    for (int input : {5, 6}) {
      Shape shape(places.begin() + (OneIn(4) ? Int(0, places.size()) : 0), places.end());
      for (int64_t& size : shape) size = OneIn(2) ? 1 : size;
      if (OneIn(2)) in[input] = Values(shape, 0, 1);
    }
    if (!OneIn(3)) return;
    in[7] = {{batch, pixels}, DataType::kBool, std::vector<uint8_t>(batch * pixels)};
    for (uint8_t& flag : in[7]->bytes) flag = values_() % 4 == 0;
  }

  void ConvolutionV3() {
    Convolution();  // For its window.
    auto& in = node_.inputs;
    const Shape x = in[0]->shape, kernel{in[1]->shape[2], in[1]->shape[3]}, out = in[2]->shape;
    const int64_t groups = Size(2, 6), removed = ElementCount(kernel) > 1 && OneIn(3);
    const int64_t taps = groups * (ElementCount(kernel) - removed);
    node_.op_type = "DeformConvV3";
    node_.has_constant_weights = false;
    for (const char* name : {"offset_group", "relu", "int8", "mask_in_offset"}) {
      node_.attributes.erase(name);
    }
    node_.attributes["group"] = groups;
    node_.attributes.insert({{"kernel_shape", kernel},
                             {"remove_center", removed},
                             {"softmax", Int(0, 1)},
                             {"offset_scale", is_wild_ ? OneOf(kOddValues) : OneOf({1.0f, 2.0f})}});
    in = {Values({x[0], x[2], x[3], groups * (OneIn(2) ? 16 : Size(9, 70))}, -1, 1)};
    const int64_t entries = OneOf({2 * taps, 2 * taps, 3 * taps, RoundUp(3 * taps, 8)});
    in[1] = Values({x[0], out[2], out[3], entries}, -3, 3);
    if (entries == 2 * taps) in[2] = Values({x[0], out[2], out[3], taps}, -1, 1);
  }

  int64_t LastInput() const {
    const std::map<std::string, int64_t> others{{"DeformConv", 4},
                                                {"FusedDeformConv", 5},
                                                {"FusedConv", 3},
                                                {"Linear", 3},
                                                {"DeformAttention", 7}};
    return others.count(node_.op_type) ? others.at(node_.op_type) : 2;
  }

  void Spoil() {
    is_spoilt_ = true;
    if (OneIn(2) && !node_.attributes.empty()) {
      const auto entry = std::next(node_.attributes.begin(), Int(0, node_.attributes.size() - 1));
      if (OneIn(8)) return void(node_.attributes.erase(entry));
      if (auto* list = std::get_if<Shape>(&entry->second); list && !list->empty() && !OneIn(4)) {
        return void((*list)[Int(0, list->size() - 1)] = OneOf(kOddSizes));
      }
      Attributes::Value& value = entry->second = OneOf(kOddSizes);
      if (OneIn(8)) value = OneOf(kOddValues);
      if (OneIn(8)) value = Shape(Int(0, 5), 1);
      if (OneIn(16)) value = Attributes::OtherType{};
      return;
    }
    auto& input = node_.inputs[Int(0, LastInput())];
    Shape shape = input ? input->shape : Shape{};
    if (OneIn(8)) return input.reset();
    if (OneIn(8)) type_ = type_ == DataType::kFloat32 ? DataType::kFloat16 : DataType::kFloat32;
    if (shape.empty() || OneIn(4)) {
      shape.resize(Int(0, 5), 1);
    } else if (OneIn(3) && shape.size() > 1) {  // An empty tensor can claim any size.
      shape[0] = 0, shape[Int(1, shape.size() - 1)] = std::max<int64_t>(OneOf(kOddSizes), 0);
    } else {
      int64_t& size = shape[Int(0, shape.size() - 1)];
      size = std::clamp<int64_t>(std::min<int64_t>(size, 200) + Int(-2, 2), 0, 200);
    }
    double elements = 1;
    for (int64_t size : shape) elements *= static_cast<double>(size);
    if (elements < 1e6 && (elements > 0 || shape[0] == 0)) input = Values(shape, -1, 1);
  }

  const uint8_t *next_, *end_;
  std::minstd_rand values_;
  DataType type_;
  bool is_wild_, is_spoilt_ = false;
  Node node_;
};

}  // namespace ortdeform::testing
