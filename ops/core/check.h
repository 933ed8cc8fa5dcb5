// Refusing bad input. Each message says what came and what was expected; the host's adapter puts
// the operator's name in front.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "core/tensor.h"

namespace ortdeform {

// These limits lie far above real use, and keep pixel indices within int32 and exact in float32.
inline constexpr int64_t kMaxSide = 1 << 23;
inline constexpr int64_t kMaxPixels = 1 << 30;
inline constexpr int64_t kMaxChannels = 1 << 24;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;
inline constexpr int64_t kMaxWindow = 1 << 16;  // A stride, a dilation, a pad or a kernel's taps.
inline constexpr int64_t kMaxBins = 1 << 10;    // Along one axis of a RoI.
inline constexpr int64_t kMaxSamples = 1 << 8;  // Along one axis of a bin.

template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

std::string Describe(const Shape& shape);
std::string Describe(DataType type);

// `layout` names the axes for the message, as in "[N, C, H, W]".
void ExpectRank(const char* input, const Shape& shape, size_t rank, const char* layout);
void ExpectShape(const char* input, const Shape& shape, const Shape& expected, const char* layout);
int64_t ExpectWithin(const std::string& what, int64_t value, int64_t least, int64_t most);
// Returns the shape of both together.
Shape ExpectBroadcast(const char* input, const Shape& shape, const Shape& with);

// For an output, which unlike an input does not exist yet.
void ExpectCountable(const Shape& shape);

// The sizes of the input X.
struct FeatureMap {
  int64_t batch, channels;
  int32_t height, width;
};

FeatureMap ExpectFeatureMap(const Shape& shape);

enum class Presence { kRequired, kOptional };

struct InputSchema {
  const char* name;
  Presence presence = Presence::kRequired;
  std::optional<DataType> type = std::nullopt;  // By default the first input's, as is the output's.
};

void ExpectType(const InputSchema& input, DataType type, const std::optional<Tensor>& first);

}  // namespace ortdeform
