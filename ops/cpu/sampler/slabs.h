// A slab is a run of channels that are sampled at the same places, and so are stored together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ortdeform::cpu {

struct Slab {
  int64_t first_channel, channels, offset_group;
};

// Each `shared` channels are an offset group. No slab crosses one, or a multiple of `run`.
inline std::vector<Slab> CutIntoSlabs(int64_t all, int64_t shared, int64_t run, int64_t most) {
  std::vector<Slab> slabs;
  for (int64_t first = 0; first < all; first += slabs.back().channels) {
    const int64_t channels = std::min({most, run - first % run, shared - first % shared});
    slabs.push_back({first, channels, first / shared});
  }
  return slabs;
}

}  // namespace ortdeform::cpu
