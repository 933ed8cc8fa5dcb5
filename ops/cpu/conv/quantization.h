// The scales of the int8 convolution, which are chosen for each image alone.
#pragma once

#include <cstdint>
#include <optional>

namespace ortdeform::cpu {

// The framed copy keeps this many bits below a sample's step, so a sample is rounded only once.
inline constexpr int kFractionBits = 7;

struct Range {
  float low = 0, high = 0;  // They always include 0.
  double magnitudes = 0;    // The sum of the absolute values. Not finite if any value is not.
  double nonzeros = 0;

  float largest() const { return -low > high ? -low : high; }
};

inline constexpr Range kNoMask{0, 1, 1, 1};

Range Merge(const Range& first, const Range& second);

// A masked sample is about step * (its byte - zero_point), for a byte from 0 to 255.
struct SampleScale {
  float step;
  int32_t zero_point;
  float input_factor;   // From X to its 16-bit copy.
  float corner_factor;  // From a corner's weight, with the mask, to a 15-bit fraction.
};

// Why no int8 kernel takes such a layer, or null. `shared_inputs` are those of an offset group.
const char* Int8Obstacle(int64_t group_inputs, int64_t shared_inputs, int64_t taps);

// Empty where bytes cannot stand for the values: they are not finite, all are 0, or a few dwarf the
// rest.
std::optional<SampleScale> ChooseScale(const Range& x, const Range& mask);

}  // namespace ortdeform::cpu
