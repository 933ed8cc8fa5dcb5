// Weighted sums of bilinear samples of channels-last maps: what DeformAttention and DeformConvV3
// both compute. They differ only in where their points lie.
//
// A problem derives from SampleSums. Its `Points<T>` gives, for any Sum:
//   ForEach(sum, visit)   calls visit(level, y, x) for each point, in pixels of that level
//   Weights(sum)          their weights, or with `softmax` their logits
//   Padding(image)        a flag for each pixel that counts as zeros, or null
//   AreValid()            false if ForEach may not be called
#pragma once

#include "core/check.h"
#include "core/sampling.h"

namespace ortdeform {

inline constexpr int64_t kMaxPoints = 1 << 16;  // Of one sum.

// One head of one query. It gives `channels` outputs.
struct Sum {
  int64_t image, query, head;
};

// X is [batch, pixels, heads, channels], and the output has `queries` in place of `pixels`.
struct SampleSums {
  int64_t batch, pixels, queries, heads, channels;
  int32_t points;
  bool softmax;

  ORTDEFORM_HOST_DEVICE int64_t pixel_channels() const { return heads * channels; }
  ORTDEFORM_HOST_DEVICE int64_t IndexOf(Sum sum) const {
    return (sum.image * queries + sum.query) * heads + sum.head;
  }
};

// A map among X's pixels.
struct Level {
  int32_t height, width, start;
};

// A sample's four neighbours among X's pixels, row by row.
struct Neighbourhood {
  static constexpr int32_t kOffMap = -1;

  int32_t pixels[4];
  float weights[4];
};

// X is read in place, so unlike Locate this has no frame to rely on. It has no branch either.
ORTDEFORM_HOST_DEVICE inline Neighbourhood NeighbourhoodOf(Level level, float y, float x,
                                                           float weight) {
  const FramedSample sample = Locate({level.height, level.width}, y, x, weight);
  const int32_t row = sample.row, column = sample.column;
  const auto unless_within = [](int32_t place, int32_t length) {
    return (place | (length - 1 - place)) >> 31;  // kOffMap, or 0.
  };
  const int32_t top = unless_within(row, level.height), left = unless_within(column, level.width);
  const int32_t bottom = unless_within(row + 1, level.height);
  const int32_t right = unless_within(column + 1, level.width);
  const int32_t above = level.start + row * level.width + column, below = above + level.width;
  return {{above | top | left, (above + 1) | top | right, below | bottom | left,
           (below + 1) | bottom | right},
          {sample.top_left, sample.top_right, sample.bottom_left, sample.bottom_right}};
}

}  // namespace ortdeform
