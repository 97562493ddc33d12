// Small matrix products on operands that stay where they are: nothing is packed.
#pragma once

#include "matrix.h"

namespace nf::NF_VARIANT {

// A matrix that is read one element at a time, and so may be a transposed view.
struct Scalars {
  const Real* data;
  int64_t line_step;
  int64_t column_step;

  Real at(int64_t line, int64_t column) const { return data[line * line_step + column * column_step]; }
  Scalars from(int64_t line, int64_t column) const {
    return {data + line * line_step + column * column_step, line_step, column_step};
  }
};

NF_INLINE Scalars as_is(Matrix matrix) { return {matrix.data, matrix.stride, 1}; }
NF_INLINE Scalars transposed(Matrix matrix) { return {matrix.data, 1, matrix.stride}; }

// The result has `lines` by `columns` elements, each a sum of `terms` products.
struct Extent {
  int64_t lines;
  int64_t columns;
  int64_t terms;
};

// out[i][j] = bias[i] + sum over k of a[i][k] * b[k][j], with j across the lanes.
void multiply(Scalars a, Matrix b, Matrix out, Extent extent, Write write, const Real* bias = nullptr);

// out[i][j] = bias[i] + sum over k of a[i][k] * b[j][k], with k across the lanes: for few columns.
void multiply_transposed(Matrix a, Matrix b, Matrix out, Extent extent, Write write, const Real* bias = nullptr);

}  // namespace nf::NF_VARIANT
