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

}  // namespace

// The side with the longer lines is taken to be a tensor in main memory. It is followed along its lines, and the
// columns that a next call would move are fetched meanwhile: the processor cannot track so many streams itself.
void transpose(Matrix source, Matrix target, int64_t lines, int64_t columns) {
  bool writes_tensor = target.stride > source.stride;
  Matrix tensor = writes_tensor ? target : source;
  int64_t height = writes_tensor ? columns : lines;
  int64_t width = writes_tensor ? lines : columns;
  for (int64_t down = 0; down < height; down += kLanes) {
    for (int64_t along = 0; along < width; along += kLanes) {
      Matrix next = tensor.from(down, along + width + kLanes - 1);
      for (int64_t line = 0; line < smaller(kLanes, height - down); line++) __builtin_prefetch(next[line]);
      int64_t i = writes_tensor ? along : down;
      int64_t j = writes_tensor ? down : along;
      transpose_block(source.from(i, j), target.from(j, i), smaller(kLanes, lines - i), smaller(kLanes, columns - j));
    }
  }
}

}  // namespace nf::NF_VARIANT
