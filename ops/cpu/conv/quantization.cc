#include "cpu/conv/quantization.h"

#include <algorithm>
#include <cmath>

namespace ortdeform::cpu {
namespace {

constexpr int64_t kMaxDepth = 1 << 16;  // So many products of 255 and 127 stay under 2^31.
constexpr float kSteps = 254;           // One is spare, since the zero point is rounded.

// Past this ratio, a typical value would be left with two steps or fewer.
bool HasOutliers(const Range& range) {
  constexpr double kMostTimesTypical = 128;
  const double largest = range.largest();
  return !(largest * (range.nonzeros - 1) <= kMostTimesTypical * (range.magnitudes - largest));
}

}  // namespace

Range Merge(const Range& first, const Range& second) {
  return {std::min(first.low, second.low), std::max(first.high, second.high),
          first.magnitudes + second.magnitudes, first.nonzeros + second.nonzeros};
}

const char* Int8Obstacle(int64_t group_inputs, int64_t shared_inputs, int64_t taps) {
  if (group_inputs % 4 || shared_inputs % 4) return "its groups of channels are not multiples of 4";
  return group_inputs * taps > kMaxDepth ? "its sums could overflow" : nullptr;
}

std::optional<SampleScale> ChooseScale(const Range& x, const Range& mask) {
  if (!std::isfinite(x.magnitudes + mask.magnitudes)) return std::nullopt;
  if (HasOutliers(x) || HasOutliers(mask)) return std::nullopt;

  const float low = std::min(x.low * mask.high, x.high * mask.low);
  const float high = std::max(x.high * mask.high, x.low * mask.low);
  const float step = (high - low) / kSteps;
  const float input_factor = (1 << kFractionBits) * mask.largest() / step;
  const float corner_factor = 32767 / mask.largest();
  for (float scale : {step, input_factor, corner_factor}) {
    if (!std::isnormal(scale)) return std::nullopt;
  }
  return SampleScale{step, static_cast<int32_t>(std::lrint(-low / step)), input_factor,
                     corner_factor};
}

}  // namespace ortdeform::cpu
