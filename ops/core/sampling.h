// Bilinear sampling along one axis, under each operator's rule for the border.
#pragma once

#include "core/arithmetic.h"

namespace ortdeform {

enum class Border {
  kZero,   // Inside (-1, L), fading into the zeros around the map. DeformConv.
  kAlign,  // Inside [-1, L], clamped to the map. DeformRoIPool.
  kHalf,   // Inside [-0.5, L - 0.5], clamped to the map. DeformPSRoIPool.
};

// False for NaN. Only a coordinate that is inside may be turned into an integer. `&` rather than
// `&&` leaves no branch, so that loops over this vectorise.
template <Border kBorder>
ORTDEFORM_HOST_DEVICE inline bool IsInside(float coordinate, int32_t length) {
  const float end = static_cast<float>(length);
  if constexpr (kBorder == Border::kZero) {
    return (coordinate > -1.0f) & (coordinate < end);
  } else if constexpr (kBorder == Border::kAlign) {
    return (coordinate >= -1.0f) & (coordinate <= end);
  } else {
    return (coordinate >= -0.5f) & (coordinate <= end - 0.5f);
  }
}

// The sample is (1 - fraction) * pixel[low] + fraction * pixel[high].
struct Neighbours {
  int32_t low, high;
  float fraction;
};

// For a coordinate that is inside. Under kZero, `low` may be -1 and `high` may be `length`.
template <Border kBorder>
ORTDEFORM_HOST_DEVICE inline Neighbours NeighboursOf(float coordinate, int32_t length) {
  if constexpr (kBorder == Border::kZero) {
    const int32_t low = static_cast<int32_t>(coordinate) - (coordinate < 0.0f);
    return {low, low + 1, coordinate - static_cast<float>(low)};
  } else {
    const float clamped = coordinate < 0.0f ? 0.0f : coordinate;
    const int32_t low = static_cast<int32_t>(clamped);
    if (low >= length - 1) return {length - 1, length - 1, 0.0f};
    return {low, low + 1, clamped - static_cast<float>(low)};
  }
}

}  // namespace ortdeform
