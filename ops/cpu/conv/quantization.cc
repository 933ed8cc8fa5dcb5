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

bool SuitsInt8(const ConvLayer& layer) {
  return layer.group_inputs() % 4 == 0 && layer.offset_group_inputs() % 4 == 0 &&
         layer.group_inputs() * layer.taps() <= kMaxDepth;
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
