// Bilinear sampling: along one axis under each rule for the border, and of a map in a frame.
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

// Kernels read the map from a copy inside a frame of zeros, and so test no border per channel.
// One column of zeros serves both ends of a row. Two rows lie above, so that pixel 0 and its
// three neighbours are all zeros: outside samples go there, and touch no real pixel.
struct Frame {
  int32_t height, width;

  ORTDEFORM_HOST_DEVICE int32_t pitch() const { return width + 1; }
  ORTDEFORM_HOST_DEVICE int32_t Index(int32_t row, int32_t column) const {
    return (row + 2) * pitch() + column + 1;
  }
  ORTDEFORM_HOST_DEVICE int32_t pixels() const { return Index(height, width) + 1; }

  // The map's pixel that lies at `index`, or -1 for the frame itself.
  ORTDEFORM_HOST_DEVICE int32_t MapPixel(int32_t index) const {
    const int32_t past_origin = index - Index(0, 0);
    const int32_t row = past_origin / pitch(), column = past_origin % pitch();
    return past_origin >= 0 && row < height && column < width ? row * width + column : -1;
  }
};

// A sample is the weighted sum of a frame's `pixel`, the next one, and the two below them.
struct FramedSample {
  int32_t pixel;
  float top_left, top_right, bottom_left, bottom_right;
  int32_t row, column;  // Of `pixel`, on the map.
};

ORTDEFORM_HOST_DEVICE inline FramedSample Locate(Frame frame, float y, float x, float mask) {
  constexpr Border kBorder = Border::kZero;
  const bool inside = IsInside<kBorder>(y, frame.height) & IsInside<kBorder>(x, frame.width);
  const Neighbours rows = NeighboursOf<kBorder>(inside ? y : 0.0f, frame.height);
  const Neighbours columns = NeighboursOf<kBorder>(inside ? x : 0.0f, frame.width);
  const float scale = inside ? mask : 0.0f;
  const float top = scale * (1.0f - rows.fraction), bottom = scale * rows.fraction;
  const float left = 1.0f - columns.fraction, right = columns.fraction;
  const int32_t row = inside ? rows.low : -2, column = inside ? columns.low : -1;
  return {frame.Index(row, column), top * left, top * right, bottom * left,
          bottom * right,           row,        column};
}

}  // namespace ortdeform
