// The functions that nodes fuse. They have no branch and no call, so loops over them vectorise,
// and every back end rounds them alike. NaN stays NaN.
#pragma once

#include <cstring>

#include "core/arithmetic.h"

namespace ortdeform {

struct Activation {
  bool is_relu;

  ORTDEFORM_HOST_DEVICE float operator()(float sum) const {
    return (is_relu & (sum < 0.0f)) ? 0.0f : sum;
  }
};

ORTDEFORM_HOST_DEVICE inline float Sigmoid(float logit) {
  // e^x = 2^n * e^r. Adding 1.5 * 2^23 rounds n, and leaves it in the lowest bits.
  constexpr float kRounding = 12582912, kLimit = 80;
  const float x = logit > kLimit ? -kLimit : -logit;
  const float rounded = x * 1.44269504f + kRounding, n = rounded - kRounding;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // In two parts, ln 2 loses nothing.
  const float tail = 1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f)));
  uint32_t bits;
  float power_of_two;
  std::memcpy(&bits, &rounded, sizeof(bits));
  bits = (bits + 127) << 23;
  std::memcpy(&power_of_two, &bits, sizeof(bits));
  const float sigmoid = 1 / (1 + power_of_two * (1 + r * (1 + r * (0.5f + r * tail))));
  return x > kLimit ? 0.0f : sigmoid;
}

}  // namespace ortdeform
