// How a forest call is cut into tiles and spread over threads. The numbers behind it are in rules.h.
#pragma once

#include "forest.h"
#include "strategy.h"

namespace nf {

// What several tasks would add into, were they to share rows or trees. Both count elements.
struct SharedSums {
  int64_t per_row;     // of the output, or of the gradient of x
  int64_t parameters;  // of the wanted parameter gradients
};

// The rows run in waves. A wave is a grid of tasks, row groups by tree groups, with a thread each.
struct Plan {
  Strategy strategy;
  Tiling tiling;
  int64_t group_rows;
  int64_t row_groups;
  int64_t tree_groups;
  // Spare copies of the parameter gradients: one per row group after the first, and perhaps one for it too.
  int64_t parameter_copies;
  double cost = 0;  // to the thread with the most work

  int64_t tasks() const { return row_groups * tree_groups; }
  int64_t wave_rows() const { return row_groups * group_rows; }
};

// The same call in the shape that runs fastest.
Forest reshaped(Forest forest);

Plan make_plan(const Forest& forest, Pass pass, Strategy strategy, SharedSums sums, int64_t element_size, int threads);

// The line length with which forward should keep every logit for backward, or 0 if backward should recompute.
int64_t kept_stride(const Forest& forest, int64_t element_size);

}  // namespace nf
