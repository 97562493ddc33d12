#include "matrix.h"

namespace nf::NF_VARIANT {
namespace {

// A block with no more elements than this is moved one element at a time.
constexpr int64_t kFewElements = 3 * kLanes;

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

}  // namespace

void transpose(Matrix source, Matrix target, int64_t lines, int64_t columns) {
  for (int64_t i = 0; i < lines; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      int64_t height = smaller(kLanes, lines - i);
      int64_t width = smaller(kLanes, columns - j);
      if (height == kLanes && width == kLanes) {
        transpose_whole(source.from(i, j), target.from(j, i));
      } else if (height * width <= kFewElements) {
        transpose_few(source.from(i, j), target.from(j, i), height, width);
      } else {
        transpose_part(source.from(i, j), target.from(j, i), height, width);
      }
    }
  }
}

}  // namespace nf::NF_VARIANT
