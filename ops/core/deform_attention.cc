#include "core/deform_attention.h"

namespace ortdeform {
namespace {

constexpr const char* kLayouts = "[N, Q, M, L, P, 2] or [N, Q, M, K, 2]";

PointStrides StridesOf(const std::optional<Tensor>& input, bool has_level_axis) {
  if (!input || ElementCount(input->shape) == 0) return {};
  Shape shape = input->shape;
  shape.insert(shape.begin(), 5 + has_level_axis - shape.size(), 1);
  if (!has_level_axis) shape.insert(shape.begin() + 3, 1);
  int64_t strides[6], stride = 1;
  for (int axis = 5; axis >= 0; stride *= shape[axis--]) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
  }
  return {strides[0], strides[1], strides[2], strides[3], strides[4], strides[5]};
}

// The shape of origins + locations * scales.
Shape ShapeOfPlaces(const Inputs& inputs) {
  Shape places = inputs[DeformAttention::kLocations]->shape;
  for (const auto input : {DeformAttention::kScales, DeformAttention::kOrigins}) {
    const char* name = DeformAttention::kInputs[input].name;
    if (inputs[input]) places = ExpectBroadcast(name, inputs[input]->shape, places);
  }
  if (places.size() != 5) ExpectRank("locations", places, 6, kLayouts);
  return places;
}

}  // namespace

AttentionProblem DeformAttention::Validate(const Inputs& inputs) const {
  const Shape &x = inputs[kX]->shape, &shapes = inputs[kShapes]->shape;
  ExpectRank("X", x, 4, "[N, S, M, D]");
  ExpectWithin("X's pixel count", x[1], 1, kMaxPixels);
  ExpectWithin("X's head count", x[2], 1, kMaxChannels);
  ExpectWithin("X's channel count to a head", x[3], 1, kMaxChannels / x[2]);
  ExpectRank("shapes", shapes, 2, "[L, 2]");
  const int64_t levels = ExpectWithin("the level count", shapes[0], 1, kMaxPoints);
  ExpectShape("shapes", shapes, {levels, 2}, "[L, 2]");

  const Shape places = ShapeOfPlaces(inputs);
  const bool has_level_axis = places.size() == 6;
  const int64_t along_axis = ExpectWithin("the point count", places.end()[-2], 1, kMaxPoints);
  const int64_t points = has_level_axis ? levels * along_axis : along_axis;
  ExpectWithin("the point count of all levels", points, levels, kMaxPoints);
  Shape expected{x[0], places[1], x[2], along_axis, 2};
  if (has_level_axis) expected.insert(expected.begin() + 3, levels);
  ExpectShape("locations", places, expected, kLayouts);

  if (inputs[kPoints]) {
    if (has_level_axis) Refuse("points is given, expected none where locations has a level axis");
    ExpectShape("points", inputs[kPoints]->shape, {levels}, "[L]");
  } else if (points % levels != 0) {
    Refuse("points is missing, and ", levels, " levels cannot share ", points, " points equally");
  }
  const Shape& weights = inputs[kWeights]->shape;
  const bool is_by_level = weights.size() == 5 && points % levels == 0;
  expected = {x[0], places[1], x[2], is_by_level ? levels : points};
  if (is_by_level) expected.push_back(points / levels);
  ExpectShape("weights", weights, expected, "[N, Q, M, L, P] or [N, Q, M, K]");
  if (inputs[kPadding]) ExpectShape("padding", inputs[kPadding]->shape, {x[0], x[1]}, "[N, S]");

  return {{x[0], x[1], places[1], x[2], x[3], static_cast<int32_t>(points), softmax_},
          levels,
          has_level_axis,
          StridesOf(inputs[kLocations], has_level_axis),
          StridesOf(inputs[kOrigins], has_level_axis),
          StridesOf(inputs[kScales], has_level_axis)};
}

}  // namespace ortdeform
