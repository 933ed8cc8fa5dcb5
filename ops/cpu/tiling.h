// Splitting an output into tasks: tiles of pixels and, where those alone cannot occupy the
// threads, parts of the channels.
#pragma once

#include <cstdint>
#include <utility>

namespace ortdeform::cpu {

inline constexpr int64_t kTilePixels = 96;

// A run of at most kTilePixels output pixels.
struct Tile {
  int64_t image, first_pixel, pixels;
};

class Tiling {
 public:
  // Tiles are whole multiples of `step` pixels, and the channels come in `pieces` that cannot be
  // divided.
  Tiling(int64_t images, int64_t pixels, int64_t step, int64_t pieces, int64_t threads);

  int64_t tasks() const { return tiles_ * parts_; }
  Tile TileOf(int64_t task) const;
  // The task's pieces of the channels, as [first, end).
  std::pair<int64_t, int64_t> PiecesOf(int64_t task) const;

 private:
  int64_t pixels_, step_, steps_, pieces_;
  int64_t tiles_per_image_ = 0, tiles_ = 0, parts_ = 0;
};

}  // namespace ortdeform::cpu
