// A share of an axis_forest call: what the host hands to a kernel.
#pragma once

#include <cstdint>

#include "axis_trees.h"

namespace nf {

// `AxisCall` in neuroforest/backends/shapes.py.
struct AxisSizes {
  int64_t rows, features, trees, splits, words, depth, width, outputs;
};

// A tile has a line for each feature, output or level, with a row of the batch in each lane.
constexpr int64_t kAxisRows = 256;
constexpr int64_t kBatchedLeaves = 32;
constexpr int64_t kWidestLanes = 16;

template <class T>
struct AxisTask {
  AxisSizes sizes;  // with this task's rows
  int64_t first_tree, end_tree;
  const AxisSplit* splits;
  const AxisSpan* spans;  // these alone have been checked
  const uint32_t* categories;
  T* x;
  const T *threshold, *sharpness, *leaves;
  T* out;  // or its gradient

  // Each gradient may be null. Those of the parameters start at zero, and are doubles because they sum over rows.
  T* x_grad;
  double *threshold_grad, *sharpness_grad, *leaves_grad;

  int64_t tile_rows;
  T* scratch;  // of the kernel's own size, below
};

// Lines of tile_rows elements.
constexpr int64_t lines_for(int64_t elements) { return elements / kWidestLanes + 1; }
constexpr int64_t soft_axis_lines(const AxisSizes& sizes) {
  const int64_t by_level = 4 * sizes.depth + 2 + lines_for(sizes.depth);
  const int64_t of_leaves = kBatchedLeaves + lines_for(kBatchedLeaves * sizes.width);
  return by_level + of_leaves + sizes.outputs + 2 * sizes.features + lines_for(sizes.features);
}
constexpr int64_t hard_axis_lines(const AxisSizes& sizes) { return 3 + sizes.features + 2 * lines_for(sizes.features); }
// Elements, with room for whole vectors.
constexpr int64_t few_rows_axis_scratch(int64_t largest_tree) { return 4 * (largest_tree + 16); }

}  // namespace nf
