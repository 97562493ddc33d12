#include "lanewise.h"

#include "cpu/rules.h"
#include "products.h"

namespace nf::NF_VARIANT {
namespace {

constexpr int kBlockLines = 4;

// A matrix whose elements are vectors.
struct Vectors {
  Real* data;
  int64_t line_step;
  int64_t column_step;

  Real* at(int64_t line, int64_t column) const { return data + line * line_step + column * column_step; }
  Vectors flipped() const { return {data, column_step, line_step}; }
};

Vectors vectors_of(Matrix tile) { return {tile.data, tile.stride, kLanes}; }

template <int kLines>
NF_INLINE void multiply_block(Vectors a, Vectors b, Vectors out, int64_t first, int64_t j, int64_t terms, Write write) {
  Vec sums[kLines];
  NF_UNROLL
  for (int i = 0; i < kLines; i++) sums[i] = write == Write::kAdd ? load(out.at(first + i, j)) : Vec{};
  for (int64_t k = 0; k < terms; k++) {
    Vec factor = load(b.at(k, j));
    NF_UNROLL
    for (int i = 0; i < kLines; i++) sums[i] += load(a.at(first + i, k)) * factor;
  }
  NF_UNROLL
  for (int i = 0; i < kLines; i++) store(out.at(first + i, j), sums[i]);
}

void multiply_lanes(Vectors a, Vectors b, Vectors out, Extent extent, Write write) {
  for (int64_t j = 0; j < extent.columns; j++) {
    int64_t i = 0;
    for (; i + kBlockLines <= extent.lines; i += kBlockLines) {
      multiply_block<kBlockLines>(a, b, out, i, j, extent.terms, write);
    }
    for (; i < extent.lines; i++) multiply_block<1>(a, b, out, i, j, extent.terms, write);
  }
}

// Some lines of a stack, and room for them with a tree in each lane.
struct Chunk {
  Stack stack;
  int64_t first;
  int64_t lines;
  Real* room;

  Matrix in_stack() const { return {stack.data + first * stack.width, stack.lines * stack.width}; }
  Vectors vectors() const { return {room, stack.width * kLanes, kLanes}; }
  void read() const { rows_to_tile(in_stack(), {room, kLanes}, stack.trees, lines * stack.width); }
  void write() const { tile_to_rows({room, kLanes}, in_stack(), stack.trees, lines * stack.width); }
};

template <class Body>
void for_chunks(Stack stack, Body body) {
  alignas(kVectorBytes) Real room[rules::kChunkVectors * kLanes];
  int64_t most = stack.width > 0 ? rules::kChunkVectors / stack.width : stack.lines;
  for (int64_t first = 0; first < stack.lines; first += most) {
    body(Chunk{stack, first, smaller(most, stack.lines - first), room});
  }
}

}  // namespace

void project_lanes(Stack parameters, Matrix operand, Matrix tile, int64_t rows, Write write) {
  for_chunks(parameters, [&](Chunk chunk) {
    chunk.read();
    Extent extent{chunk.lines, rows, parameters.width};
    multiply_lanes(chunk.vectors(), vectors_of(operand), vectors_of(tile.from(chunk.first)), extent, write);
  });
}

void combine_lanes(Stack parameters, Matrix tile, Matrix operand, int64_t rows) {
  for_chunks(parameters, [&](Chunk chunk) {
    chunk.read();
    Extent extent{parameters.width, rows, chunk.lines};
    Write write = chunk.first == 0 ? Write::kOverwrite : Write::kAdd;
    multiply_lanes(chunk.vectors().flipped(), vectors_of(tile.from(chunk.first)), vectors_of(operand), extent, write);
  });
}

void correlate_lanes(Matrix tile, Matrix operand, Stack grad, int64_t rows) {
  for_chunks(grad, [&](Chunk chunk) {
    Extent extent{chunk.lines, grad.width, rows};
    multiply_lanes(vectors_of(tile.from(chunk.first)), vectors_of(operand).flipped(), chunk.vectors(), extent,
                   Write::kOverwrite);
    chunk.write();
  });
}

}  // namespace nf::NF_VARIANT
