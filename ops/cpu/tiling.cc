#include "cpu/tiling.h"

#include <algorithm>
#include <limits>

#include "core/arithmetic.h"

namespace ortdeform::cpu {
namespace {

// Each tile reads the weights again, at about the cost of this many more pixels. Each part samples
// again, at about this share of the cost of one piece.
constexpr double kTileOverhead = 12, kPartOverhead = 0.25;

}  // namespace

// Takes the split whose slowest thread would finish first.
Tiling::Tiling(int64_t images, int64_t pixels, int64_t step, int64_t pieces, int64_t threads)
    : pixels_(pixels), step_(step), steps_(CeilDiv(pixels, step)), pieces_(pieces) {
  const int64_t fewest = CeilDiv(steps_, kTilePixels / step);
  double least_cost = std::numeric_limits<double>::infinity();
  for (int64_t parts = 1; parts <= std::min(pieces, threads); ++parts) {
    // Smaller tiles are free for as long as they only fill the last round.
    const int64_t rounds = CeilDiv(images * fewest * parts, threads);
    const int64_t tiles = std::min(rounds * threads / (images * parts), steps_);
    const double cost = static_cast<double>(rounds) *
                        (static_cast<double>(steps_ * step) / tiles + kTileOverhead) *
                        (CeilDiv(pieces, parts) + kPartOverhead);
    if (cost < least_cost) least_cost = cost, tiles_per_image_ = tiles, parts_ = parts;
  }
  tiles_ = images * tiles_per_image_;
}

Tile Tiling::TileOf(int64_t task) const {
  const int64_t tile = task % tiles_, index = tile % tiles_per_image_;
  const int64_t first = steps_ * index / tiles_per_image_ * step_;
  const int64_t end = std::min(steps_ * (index + 1) / tiles_per_image_ * step_, pixels_);
  return {tile / tiles_per_image_, first, end - first};
}

std::pair<int64_t, int64_t> Tiling::PiecesOf(int64_t task) const {
  const int64_t part = task / tiles_;
  return {pieces_ * part / parts_, pieces_ * (part + 1) / parts_};
}

}  // namespace ortdeform::cpu
