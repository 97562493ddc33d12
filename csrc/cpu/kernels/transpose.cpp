#include "cpu/rules.h"
#include "matrix.h"

namespace nf::NF_VARIANT {
namespace {

NF_INLINE void transpose_registers(Vec (&block)[kLanes]) {
  NF_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    Vec zipped[kLanes];
    NF_UNROLL
    for (int i = 0; i < kLanes / 2; i++) {
      zipped[2 * i] = zip_low(block[i], block[i + kLanes / 2]);
      zipped[2 * i + 1] = zip_high(block[i], block[i + kLanes / 2]);
    }
    NF_UNROLL
    for (int i = 0; i < kLanes; i++) block[i] = zipped[i];
  }
}

NF_INLINE void transpose_whole(Matrix source, Matrix target) {
  Vec block[kLanes];
  NF_UNROLL
  for (int i = 0; i < kLanes; i++) block[i] = load(source[i]);
  transpose_registers(block);
  NF_UNROLL
  for (int j = 0; j < kLanes; j++) store(target[j], block[j]);
}

NF_INLINE void transpose_part(Matrix source, Matrix target, int64_t lines, int64_t columns) {
  FirstLanes source_lanes(columns);
  FirstLanes target_lanes(lines);
  Vec block[kLanes];
  NF_UNROLL
  for (int i = 0; i < kLanes; i++) block[i] = i < lines ? source_lanes.load(source[i]) : Vec{};
  transpose_registers(block);
  NF_UNROLL
  for (int j = 0; j < kLanes; j++) {
    if (j < columns) target_lanes.store(target[j], block[j]);
  }
}

NF_INLINE void transpose_few(Matrix source, Matrix target, int64_t lines, int64_t columns) {
  for (int64_t i = 0; i < lines; i++) {
    for (int64_t j = 0; j < columns; j++) target[j][i] = source[i][j];
  }
}

NF_INLINE void transpose_block(Matrix source, Matrix target, int64_t lines, int64_t columns) {
  if (lines == kLanes && columns == kLanes) {
    transpose_whole(source, target);
  } else if (lines * columns <= rules::kFewVectors * kLanes) {
    transpose_few(source, target, lines, columns);
  } else {
    transpose_part(source, target, lines, columns);
  }
}

// Calls move(row, column, rows, columns) for each block of a tensor's rows, and meanwhile fetches what comes next:
// further rows where they are short and adjacent, or else further columns. The processor would miss both patterns.
template <class Move>
NF_INLINE void for_blocks(Matrix rows, int64_t count, int64_t width, Move move) {
  bool adjacent = rows.stride == width && width <= rules::kFetchedColumns;
  Matrix next = adjacent ? rows.from(2 * kLanes) : rows.from(0, smaller(width, rules::kFetchedColumns) + kLanes - 1);
  for (int64_t row = 0; row < count; row += kLanes) {
    int64_t height = smaller(kLanes, count - row);
    for (int64_t column = 0; column < width; column += kLanes) {
      for (int64_t i = 0; i < height; i++) __builtin_prefetch(next[row + i] + column);
      move(row, column, height, smaller(kLanes, width - column));
    }
  }
}

}  // namespace

void rows_to_tile(Matrix rows, Matrix tile, int64_t count, int64_t width) {
  for_blocks(rows, count, width, [&](int64_t row, int64_t column, int64_t height, int64_t columns) {
    transpose_block(rows.from(row, column), tile.from(column, row), height, columns);
  });
}

void tile_to_rows(Matrix tile, Matrix rows, int64_t count, int64_t width) {
  for_blocks(rows, count, width, [&](int64_t row, int64_t column, int64_t height, int64_t columns) {
    transpose_block(tile.from(column, row), rows.from(row, column), columns, height);
  });
}

}  // namespace nf::NF_VARIANT
