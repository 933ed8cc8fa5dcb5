// A bin's samples along one axis, as the pixels that they read. Samples that share a pixel merge
// into one weight, so a bin reads each of its pixels once.
#pragma once

#include "core/pooling.h"
#include "cuda/device.h"

namespace ortdeform::cuda {

struct WeightedPixel {
  int32_t index = -1;
  float weight = 0.0f;

  __device__ bool exists() const { return index >= 0; }
};

template <Border kBorder>
class AxisWalk {
 public:
  __device__ AxisWalk(const AxisSamples& samples, int32_t length)
      : samples_(samples), length_(length) {}

  // After the last pixel come those that do not exist.
  __device__ WeightedPixel Next() {
    WeightedPixel low = high_;
    high_ = {};
    for (; sample_ < samples_.visited; ++sample_) {
      const float coordinate = samples_.Coordinate(sample_);
      if (!IsInside<kBorder>(coordinate, length_)) continue;
      const Neighbours neighbours = NeighboursOf<kBorder>(coordinate, length_);
      if (low.exists() && low.index != neighbours.low) break;
      low = {neighbours.low, low.weight + (1.0f - neighbours.fraction)};
      high_ = {neighbours.high, high_.weight + neighbours.fraction};
      ++inside_;
    }
    return low;
  }

  __device__ bool is_done() const { return sample_ >= samples_.visited && !high_.exists(); }
  // How many of the samples so far were on the map.
  __device__ int32_t inside() const { return inside_; }

 private:
  const AxisSamples& samples_;
  int32_t length_, sample_ = 0, inside_ = 0;
  WeightedPixel high_;
};

}  // namespace ortdeform::cuda
