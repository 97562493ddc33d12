// What the kernels of axis-aligned trees share: reading a split, and a tile of x.
#pragma once

#include <limits>

#include "cpu/axis.h"
#include "matrix.h"

namespace nf::NF_VARIANT {

constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

NF_INLINE bool is_within(int64_t value, int64_t first, int64_t end) {
  return uint64_t(value - first) < uint64_t(end - first);
}

template <class Values>
NF_INLINE Values magnitude(Values values) {
  return values > -values ? values : -values;
}

template <int kHalf = kLanes / 2>
NF_INLINE Real total(Vec value) {
  Vec other;
  NF_UNROLL
  for (int lane = 0; lane < kLanes; lane++) other[lane] = value[lane ^ kHalf];
  if constexpr (kHalf > 1) return total<kHalf / 2>(value + other);
  return value[0] + other[0];
}

// One tree of a task.
struct AxisTree {
  int64_t first, end, first_leaf, end_leaf, column;

  NF_INLINE AxisTree(const AxisTask<Real>& task, int64_t tree)
      : first(task.spans[tree].first),
        end(task.spans[tree].end),
        first_leaf(first + tree),
        end_leaf(end + tree + 1),
        column(task.spans[tree].column) {}

  NF_INLINE bool has_leaf(int32_t child) const { return is_within(~child, first_leaf, end_leaf); }
};

NF_INLINE bool can_read(const AxisTask<Real>& task, const AxisSplit& split) {
  const int64_t words = task.sizes.words;
  return is_within(split.feature, 0, task.sizes.features) &&
         (split.categories < 0 ||
          (split.categories < words && task.categories[split.categories] < words - split.categories));
}

NF_INLINE bool is_listed(const uint32_t* set, Real value) {
  if (!(value >= 0 && value < 32.0 * set[0])) return false;
  const int64_t category = value;
  return set[1 + category / 32] >> category % 32 & 1;
}

NF_INLINE bool goes_left(const AxisTask<Real>& task, const AxisSplit& split, Real threshold, Real value) {
  const bool left = split.categories < 0 ? value <= threshold : is_listed(task.categories + split.categories, value);
  return left | ((value != value) & (split.gap_left != 0));
}

// All bits are set in the lanes that go left.
NF_INLINE IntVec goes_left(const AxisTask<Real>& task, const AxisSplit& split, Real threshold, Vec values) {
  IntVec left = values <= threshold;
  if (split.categories >= 0) {
    const uint32_t* set = task.categories + split.categories;
    Integer listed[kLanes];  // clang would store and load the whole vector again for each lane
    for (int lane = 0; lane < kLanes; lane++) listed[lane] = -is_listed(set, values[lane]);
    std::memcpy(&left, listed, sizeof(left));
  }
  return split.gap_left ? left | (values != values) : left;
}

NF_INLINE bool is_hard(const AxisSplit& split, Real threshold, Real sharpness) {
  return (split.categories >= 0) | (sharpness == kInfinity) | (threshold == kInfinity) | (threshold == -kInfinity);
}

// Transposes rows into a tile, and clears the lanes after them, up to `padded`.
NF_INLINE void fill_tile(Matrix rows, Matrix tile, int64_t count, int64_t padded, int64_t width) {
  rows_to_tile(rows, tile, count, width);
  for (int64_t line = 0; line < width; line++) clear(tile[line] + count, padded - count);
}

// Each feature's sum of |x| over the tile. It bounds every row, and is finite only if they all are.
NF_INLINE void find_bounds(Matrix tile, int64_t features, int64_t padded, Real* bounds) {
  for (int64_t feature = 0; feature < features; feature++) {
    Vec sum{};
    for (int64_t row = 0; row < padded; row += kLanes) sum += magnitude(load(tile[feature] + row));
    bounds[feature] = total(sum);
  }
}

}  // namespace nf::NF_VARIANT
