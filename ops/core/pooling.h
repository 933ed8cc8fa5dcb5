// What the two poolings share. Each describes itself to the kernels by a problem with these
// members:
//
//   kBorder, map, rois, bins_y, bins_x, output_shape()
//   classes(), class_channels()   The output channels, as runs that share their offsets.
//   positions(), Position(p, q)   Output channel o of a bin reads channel o * positions() +
//   Position. Bin(roi, offsets, class, p, q)   The bin's samples. `offsets` is that RoI's, or null.
//   offsets_per_roi(), MaxSamples(length), Divisor(bin, inside rows, inside columns)
#pragma once

#include <cmath>

#include "core/check.h"
#include "core/sampling.h"

namespace ortdeform {

struct Roi {
  float batch_index, x1, y1, x2, y2;

  template <class T>
  ORTDEFORM_HOST_DEVICE static Roi At(const T* rois, int64_t index) {
    const T* row = rois + 5 * index;
    return {row[0], row[1], row[2], row[3], row[4]};
  }

  // True for NaN too.
  ORTDEFORM_HOST_DEVICE bool IsPastBatch(int64_t batch) const {
    return !(batch_index < static_cast<float>(batch));
  }

  // Such a RoI gives zeros.
  ORTDEFORM_HOST_DEVICE bool IsPadding() const {
    using std::isfinite;
    return batch_index < 0.0f || !(isfinite(x1) && isfinite(y1) && isfinite(x2) && isfinite(y2));
  }

  ORTDEFORM_HOST_DEVICE int64_t image() const { return static_cast<int64_t>(batch_index); }
};

// A bin's evenly spaced samples along one axis.
struct AxisSamples {
  float start, step;
  float first;      // The first visited sample lies this many steps from `start`.
  int32_t visited;  // Those that are not visited are outside.
  float total;

  ORTDEFORM_HOST_DEVICE float Coordinate(int32_t i) const {
    return start + (first + static_cast<float>(i)) * step;
  }
};

// A bin's samples are the grid of every y with every x.
struct BinSamples {
  AxisSamples y, x;
};

struct PoolingInputs {
  enum Input { kX, kRois, kOffset };
  static constexpr std::array kInputs{"X", "rois", "offset"};
  static constexpr size_t kRequiredInputs = 2;

  static int64_t RoiCount(const Inputs& inputs) {
    const Shape& shape = inputs[kRois]->shape;
    if (shape.size() != 2 || shape[1] != 5) {
      Refuse("rois has shape ", Describe(shape), ", expected [R, 5]");
    }
    return shape[0];
  }
};

}  // namespace ortdeform
