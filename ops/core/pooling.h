// What the two poolings share. Each describes itself to the kernels by a problem struct:
//
// - kBorder, map, rois, bins_y, bins_x, output_shape() and offsets_per_roi().
// - classes() runs of class_channels() output channels, which share their offsets.
// - Output channel o of bin (p, q) reads channel o * positions() + Position(p, q).
// - BoxOf(roi), and from it Bin(box, that RoI's offsets or null, class, p, q): where to sample.
// - MaxSamples(length) along one axis, and Divisor(bin, inside rows, inside columns).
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
    return {float(row[0]), float(row[1]), float(row[2]), float(row[3]), float(row[4])};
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

// A RoI along one axis, in the map's pixels.
struct BoxAxis {
  float low, bin_size;
  float shift_scale;  // How far an offset of 1 moves a bin.
  float samples;      // To a bin. A float, since an enormous box has more than an integer holds.
  float step;

  ORTDEFORM_HOST_DEVICE float BinStart(int32_t bin, float shift) const {
    return low + static_cast<float>(bin) * bin_size + shift_scale * shift;
  }
};

struct Box {
  BoxAxis y, x;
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

  // Calls visit(Neighbours) for each sample that is inside, and returns how many are.
  template <Border kBorder, class Visit>
  ORTDEFORM_HOST_DEVICE int32_t ForEachInside(int32_t length, Visit visit) const {
    int32_t inside = 0;
    for (int32_t i = 0; i < visited; ++i) {
      const float coordinate = Coordinate(i);
      if (!IsInside<kBorder>(coordinate, length)) continue;
      visit(NeighboursOf<kBorder>(coordinate, length));
      ++inside;
    }
    return inside;
  }
};

// A bin's samples are the grid of every y with every x.
struct BinSamples {
  AxisSamples y, x;
};

// What turns a bin's sum into its mean, given how many of its rows and columns are inside.
template <class Problem>
ORTDEFORM_HOST_DEVICE float ScaleOf(const BinSamples& bin, int32_t rows, int32_t columns) {
  return rows > 0 && columns > 0 ? 1.0f / Problem::Divisor(bin, rows, columns) : 0.0f;
}

// Reading one pixel of a bin in place costs about as much as streaming through this many.
inline constexpr double kScatteredReadCost = 2;
inline constexpr double kTypicalBinPixels = 16;

// Whether enough channels share each bin, and the bins read enough pixels (`reads` of them, for one
// channel), to repay copying the map.
template <class Problem>
bool IsWorthChannelsLast(const Problem& problem, double reads) {
  const FeatureMap& map = problem.map;
  const int64_t pixels = map.batch * problem.positions() * map.height * map.width;
  return problem.class_channels() >= 4 && pixels > 0 && reads * kScatteredReadCost > pixels;
}

struct PoolingInputs {
  enum Input { kX, kRois, kOffset };
  static constexpr InputSchema kInputs[] = {{"X"}, {"rois"}, {"offset", Presence::kOptional}};

  static int64_t RoiCount(const Inputs& inputs) {
    const Shape& shape = inputs[kRois]->shape;
    if (shape.size() != 2 || shape[1] != 5) {
      Refuse("rois has shape ", Describe(shape), ", expected [R, 5]");
    }
    return shape[0];
  }
};

}  // namespace ortdeform
