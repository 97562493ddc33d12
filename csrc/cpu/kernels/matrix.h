#pragma once

#include "simd.h"

namespace nf::NF_VARIANT {

// Lines of adjacent elements, `stride` apart. In a tile, each column belongs to one row of the batch.
struct Matrix {
  Real* data;
  int64_t stride;

  Real* operator[](int64_t line) const { return data + line * stride; }
  Matrix from(int64_t line, int64_t column = 0) const { return {(*this)[line] + column, stride}; }
};

enum class Write { kOverwrite, kAdd };

NF_INLINE void clear(Real* first, int64_t count) {
  if (count > 0) std::memset(first, 0, count * sizeof(Real));
}

// target[j][i] = source[i][j], for a source of `lines` by `columns`.
void transpose(Matrix source, Matrix target, int64_t lines, int64_t columns);

}  // namespace nf::NF_VARIANT
