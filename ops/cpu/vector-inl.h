// Vector tools for all kernels. Like every -inl.h, this is compiled once per instruction set.
#if defined(ORTDEFORM_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTDEFORM_CPU_VECTOR_INL_H
#undef ORTDEFORM_CPU_VECTOR_INL_H
#else
#define ORTDEFORM_CPU_VECTOR_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <type_traits>

#include "core/activation.h"
#include "cpu/context.h"

HWY_BEFORE_NAMESPACE();
namespace ortdeform::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
inline constexpr int64_t kLanes = hn::MaxLanes(Full());

// Channels are handled a slab at a time: few enough vectors to stay in registers, and enough to
// spread the cost of a sample's address and weights.
inline constexpr int64_t kSlabVectors = 4;
inline constexpr int64_t kSlabChannels = kSlabVectors * kLanes;

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Calls body(tag, Constant<n>) with the narrowest n vectors that cover a slab's `channels`. They
// may reach past it by less than kLanes floats, which buffers must allow for.
template <class Body>
HWY_INLINE void WithVectorsFor(int64_t channels, const Body& body) {
  if (channels <= 4) return body(hn::CappedTag<float, 4>(), Constant<1>());
  if (channels <= 8 && kLanes >= 8) return body(hn::CappedTag<float, 8>(), Constant<1>());
  switch (CeilDiv(channels, kLanes)) {
    case 1:
      return body(Full(), Constant<1>());
    case 2:
      return body(Full(), Constant<2>());
    case 3:
      return body(Full(), Constant<3>());
    default:
      return body(Full(), Constant<kSlabVectors>());
  }
}

// Calls body(index, load, store) for each vector of `count` floats. The two touch nothing past
// them.
template <class Body>
HWY_INLINE void ForEachVector(int64_t count, const Body& body) {
  const Full d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    body(
        i, [=](const float* from) HWY_ATTR { return hn::LoadU(d, from); },
        [=](hn::Vec<Full> value, float* to) HWY_ATTR { hn::StoreU(value, d, to); });
  }
  if (const size_t rest = count - i) {
    body(
        i, [=](const float* from) HWY_ATTR { return hn::LoadN(d, from, rest); },
        [=](hn::Vec<Full> value, float* to) HWY_ATTR { hn::StoreN(value, d, to, rest); });
  }
}

HWY_INLINE void CopyRows(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                         float* to, int64_t to_stride) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    ForEachVector(columns,
                  [=](int64_t i, auto load, auto store) HWY_ATTR { store(load(from + i), to + i); });
  }
}

inline const float* Sigmoids(const float* logits, int64_t count, float* HWY_RESTRICT results) {
  for (int64_t i = 0; i < count; ++i) results[i] = Sigmoid(logits[i]);
  return results;
}

HWY_INLINE void PrefetchFloats(const float* first, int64_t count) {
  constexpr int64_t kLineFloats = kAlignment / sizeof(float);
  for (int64_t i = 0; i < count; i += kLineFloats) hwy::Prefetch(first + i);
  if (count > 0) hwy::Prefetch(first + count - 1);
}

// Equal rows of floats that will soon be needed. Each is too short, and they lie too far apart, for
// the hardware to prefetch them.
struct UpcomingRows {
  const float* first = nullptr;
  int64_t stride = 0, count = 0, length = 0;

  HWY_INLINE void Prefetch(int64_t rows) {
    for (; rows > 0 && count > 0; --rows, --count, first += stride) PrefetchFloats(first, length);
  }

  // Splits off the first `rows`.
  UpcomingRows Take(int64_t rows) {
    const UpcomingRows taken{first, stride, rows, length};
    first += rows * stride, count -= rows;
    return taken;
  }
};

// Transposes a square of n x n floats in registers, by log2(n) perfect shuffles.
template <class D, size_t kSide>
HWY_INLINE void TransposeSquare(D d, hn::Vec<D> (&rows)[kSide]) {
  HWY_UNROLL(4)
  for (size_t round = 1; round < kSide; round *= 2) {
    hn::Vec<D> shuffled[kSide];
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveWholeLower(d, rows[i], rows[i + kSide / 2]);
      shuffled[2 * i + 1] = hn::InterleaveWholeUpper(d, rows[i], rows[i + kSide / 2]);
    }
    HWY_UNROLL(16)
    for (size_t i = 0; i < kSide; ++i) rows[i] = shuffled[i];
  }
}

template <class D>
HWY_NOINLINE void TransposeBy(D d, const float* from, int64_t from_stride, int64_t rows,
                              int64_t columns, float* to, int64_t to_stride) {
  constexpr int64_t kSide = hn::MaxLanes(D());
  // A last square that would be ragged overlaps the one before it instead.
  const int64_t last_row = rows - kSide;
  const int64_t last_column = columns - kSide;
  for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
    for (int64_t next_column = 0; next_column < columns; next_column += kSide) {
      const int64_t row = std::min(next_row, last_row), column = std::min(next_column, last_column);
      const float* source = from + row * from_stride + column;
      float* target = to + column * to_stride + row;
      hn::Vec<D> square[kSide];
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kSide; ++i) square[i] = hn::LoadU(d, source + i * from_stride);
      TransposeSquare(d, square);
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kSide; ++i) hn::StoreU(square[i], d, target + i * to_stride);
    }
  }
}

// to[column][row] = from[row][column], touching nothing outside either.
HWY_INLINE void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                          float* to, int64_t to_stride) {
  const auto by = [&](auto d) HWY_ATTR {
    TransposeBy(d, from, from_stride, rows, columns, to, to_stride);
  };
  const int64_t side = std::min(rows, columns);
  if (side >= kLanes) return by(Full());
  if (side >= 8) return by(hn::CappedTag<float, 8>());
  if (side >= 4) return by(hn::CappedTag<float, 4>());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

}  // namespace ortdeform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
