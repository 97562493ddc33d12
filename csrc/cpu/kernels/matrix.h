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

// Transposes between `count` rows of a tensor, `width` wide, and `width` lines of a tile.
void rows_to_tile(Matrix rows, Matrix tile, int64_t count, int64_t width);
void tile_to_rows(Matrix tile, Matrix rows, int64_t count, int64_t width);

}  // namespace nf::NF_VARIANT
