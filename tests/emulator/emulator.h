// The emulated device's settings, which tests change.
#pragma once

#include <cstdint>

#include "cuda/context.h"

namespace ortdeform::cuda {

inline DeviceTraits emulated_device{};

// Only this many blocks of each launch run, the last ones. That reaches the far end of a tensor
// that is too large to emulate whole.
inline uint32_t emulated_blocks = UINT32_MAX;

}  // namespace ortdeform::cuda
