// Products with lines that are picked one by one from a matrix, for rows that each go their own way.
#pragma once

#include "cpu/forest.h"
#include "matrix.h"

namespace nf::NF_VARIANT {

// Lane i is the dot product of a(i) and b(i), for i below kSummed. The order of its sum depends on `width` alone, so
// a node's logit has the same sign in whichever kernel, lane and company it is worked out.
template <class LineA, class LineB>
NF_INLINE Vec dot_lines(LineA a, LineB b, int64_t width) {
  constexpr int kTogether = kSummed < 4 ? kSummed : 4;  // more would spill their addresses
  int64_t whole = width / kLanes * kLanes;
  FirstLanes last(width - whole);
  Vec sums[kSummed];
  NF_UNROLL
  for (int first = 0; first < kSummed; first += kTogether) {
    const Real* left[kTogether];
    const Real* right[kTogether];
    NF_UNROLL
    for (int i = 0; i < kTogether; i++) {
      left[i] = a(first + i);
      right[i] = b(first + i);
      sums[first + i] = Vec{};
    }
    for (int64_t k = 0; k < whole; k += kLanes) {
      NF_UNROLL
      for (int i = 0; i < kTogether; i++) sums[first + i] += load(left[i] + k) * load(right[i] + k);
    }
    if (whole < width) {
      NF_UNROLL
      for (int i = 0; i < kTogether; i++) sums[first + i] += last.load(left[i] + whole) * last.load(right[i] + whole);
    }
  }
  return sum_lanes(sums);
}

// What add_lines does, for one column.
template <class Target, class Source>
NF_INLINE void add_column(Target target, Source source, const Real* factors, int64_t count, int64_t column) {
  for (int64_t at = 0; at < count;) {
    Real* line = target(at);
    Real sum = 0;
    do {
      sum += factors[at] * source(at)[column];
    } while (++at < count && target(at) == line);
    line[column] += sum;
  }
}

// The same for kVectors of columns, of which only the last can be ragged.
template <int kVectors, bool kRagged, class Target, class Source>
void add_strip(Target target, Source source, const Real* factors, int64_t count, int64_t column, FirstLanes last) {
  auto is_ragged = [](int v) { return kRagged && v == kVectors - 1; };
  auto read = [&](const Real* line, int v) {
    return is_ragged(v) ? last.load(line + v * kLanes) : load(line + v * kLanes);
  };
  for (int64_t at = 0; at < count;) {
    Real* line = target(at);
    Vec sums[kVectors] = {};
    do {
      const Real* from = source(at) + column;
      NF_UNROLL
      for (int v = 0; v < kVectors; v++) sums[v] += factors[at] * read(from, v);
    } while (++at < count && target(at) == line);
    line += column;
    NF_UNROLL
    for (int v = 0; v < kVectors; v++) sums[v] += read(line, v);
    NF_UNROLL
    for (int v = 0; v < kVectors; v++) {
      is_ragged(v) ? last.store(line + v * kLanes, sums[v]) : store(line + v * kLanes, sums[v]);
    }
  }
}

// target(i) += factors[i] * source(i), for i below `count`. Neighbours with one target are summed first, which saves
// both stores and digits.
template <int kVectors = 4, class Target, class Source>
void add_lines(Target target, Source source, const Real* factors, int64_t count, int64_t width, int64_t column = 0) {
  constexpr int kFewColumns = 2;
  const FirstLanes last(width % kLanes);
  for (; column + kVectors * kLanes <= width; column += kVectors * kLanes) {
    add_strip<kVectors, false>(target, source, factors, count, column, last);
  }
  if (width - column <= kFewColumns) {
    for (; column < width; column++) add_column(target, source, factors, count, column);
  } else if (width - column > (kVectors - 1) * kLanes) {
    add_strip<kVectors, true>(target, source, factors, count, column, last);
  } else if constexpr (kVectors > 1) {
    add_lines<kVectors - 1>(target, source, factors, count, width, column);
  }
}

// Of the output that a task adds its trees' leaves to.
inline void clear_output(const Task<Real>& task, Range rows) {
  const Forest& forest = task.forest;
  Range columns{0, forest.output_width()};
  if (forest.per_tree) columns = {forest.output_column(task.trees.begin), forest.output_column(task.trees.end)};
  for (int64_t row = rows.begin; row < rows.end; row++) {
    clear(task.values.output + row * forest.output_width() + columns.begin, columns.size());
  }
}

}  // namespace nf::NF_VARIANT
