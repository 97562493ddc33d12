// Products for the strategy with a tree in each lane. Line i of a tile holds item i of every tree: one vector for
// the first row, then one for the next.
#pragma once

#include "matrix.h"

namespace nf::NF_VARIANT {

// One matrix of parameters per tree, or of their gradients, stored one after another.
struct Stack {
  Real* data;
  int64_t trees;
  int64_t lines;
  int64_t width;
};

// These mirror panels.h, lane by lane. `operand` is a tile of `width` lines, and `tile` one of `lines`.

// tile = parameters . operand
void project_lanes(Stack parameters, Matrix operand, Matrix tile, int64_t rows, Write write);
// operand = parameters^T . tile
void combine_lanes(Stack parameters, Matrix tile, Matrix operand, int64_t rows);
// grad = tile . operand^T
void correlate_lanes(Matrix tile, Matrix operand, Stack grad, int64_t rows);

}  // namespace nf::NF_VARIANT
