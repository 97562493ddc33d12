// The three products between a tile, the parameters, and some rows of a tensor.
//
// Splits and leaves mirror each other: with x and the weights, or with the output and the leaves, the same three
// products make up both passes. Each picks the form that fills the most lanes.
#pragma once

#include "matrix.h"

namespace nf::NF_VARIANT {

// Some rows of a tensor, and a tile that can hold their transpose.
struct Panel {
  Matrix rows;
  int64_t count;
  int64_t width;
  Matrix transposed;
};

// Rows to read: x, or the output's gradient. `lines` counts the tile's lines, and the parameters' too.
// A product uses as many columns as the parameters are wide, from `column` on.
class Source {
 public:
  explicit Source(Panel panel) : panel_(panel) {}

  // tile = parameters . rows^T + bias
  void project(Matrix parameters, const Real* bias, int64_t lines, int64_t column, Matrix tile);
  // grad = tile . rows
  void correlate(Matrix tile, int64_t lines, int64_t column, Matrix grad, Write write);

 private:
  Matrix transposed();

  Panel panel_;
  bool is_transposed_ = false;
};

// Rows to sum into: the output, or the gradient of x.
class Sink {
 public:
  // Each product will cover `product_width` of the panel's columns.
  Sink(Panel panel, int64_t product_width);

  // rows = tile^T . parameters
  void combine(Matrix tile, Matrix parameters, int64_t lines, int64_t column, Write write);
  void finish();

 private:
  Panel panel_;
  bool direct_;
};

// totals[i] = the sum of the first `count` elements of tile[i]
void sum_lines(Matrix tile, int64_t lines, int64_t count, Real* totals, Write write);

}  // namespace nf::NF_VARIANT
