// Rows in tiles: [tile, column, row], so that a warp reads one feature of all its rows in one load.
#pragma once

#include "cuda/partial_sums.cuh"
#include "cuda/runs.cuh"

namespace nf {

template <class Real>
constexpr int kLaneRows = 16 / sizeof(Real);
template <class Real>
constexpr int kTileRows = 32 * kLaneRows<Real>;

// One column of a lane's rows.
template <class Real>
using LaneRows = Run<Real, kLaneRows<Real>>;

template <class Real>
NF_INLINE LaneRows<Real> filled(Real value) {
  LaneRows<Real> rows;
  NF_UNROLL
  for (Real& row : rows.at) row = value;
  return rows;
}

template <class Real>
NF_INLINE LaneRows<Real> times(LaneRows<Real> rows, const LaneRows<Real>& factors) {
  NF_UNROLL
  for (int i = 0; i < kLaneRows<Real>; i++) rows.at[i] *= factors.at[i];
  return rows;
}

template <class Real>
NF_INLINE Real dot(const LaneRows<Real>& rows, const LaneRows<Real>& factors) {
  Real sum = rows.at[0] * factors.at[0];
  NF_UNROLL
  for (int i = 1; i < kLaneRows<Real>; i++) sum += rows.at[i] * factors.at[i];
  return sum;
}

// The same row in another column. In bytes, this compiles to one instruction.
template <class Real>
NF_INLINE Real* in_column(Real* first, int column) {
  return reinterpret_cast<Real*>(reinterpret_cast<char*>(first) + unsigned(column) * (kTileRows<Real> * sizeof(Real)));
}

// A lane's share of a tile.
template <class Real>
class LaneTile {
 public:
  NF_INLINE LaneTile(Real* tiles, int64_t tile, int64_t columns)
      : first_(tiles + tile * columns * kTileRows<Real> + threadIdx.x % 32 * kLaneRows<Real>) {}

  NF_INLINE LaneRows<Real>& operator[](int column) const {
    return aligned_as<LaneRows<Real>>(in_column(first_, column));
  }
  NF_INLINE void clear(int columns) const {
    for (int column = 0; column < columns; column++) (*this)[column] = filled(Real(0));
  }

 private:
  Real* first_;
};

constexpr int kPackedColumns = 8;  // by one thread, which so reads whole sectors

template <class Real>
__global__ void __launch_bounds__(kThreads) pack_tiles(Buffer matrix, int64_t rows, int64_t columns, Real* tiles) {
  int64_t tile = thread_number();
  int place = int(take_digit(tile, kTileRows<Real>));
  int64_t first = take_digit(tile, divide_up<int64_t>(columns, kPackedColumns)) * kPackedColumns;
  if (tile * kTileRows<Real> >= rows) return;
  int64_t row = tile * kTileRows<Real> + place;
  Fetched<Real, kPackedColumns> fetched;
  if (row < rows) {
    fetched.template fetch<1, 1>(matrix, row * columns + first, int(min(columns - first, int64_t(kPackedColumns))));
  }
  Real values[kPackedColumns];
  fetched.read(matrix, values);
  NF_UNROLL
  for (int i = 0; i < kPackedColumns; i++) {
    if (first + i < columns) tiles[(tile * columns + first + i) * kTileRows<Real> + place] = values[i];
  }
}

template <class Real>
int64_t count_tiles(int64_t rows) {
  return divide_up<int64_t>(rows, kTileRows<Real>);
}

// The last tile is filled up with zeros.
template <class Real>
Real* as_tiles(Buffer matrix, int64_t rows, int64_t columns, Scratch& scratch, Stream stream) {
  int64_t padded_rows = count_tiles<Real>(rows) * kTileRows<Real>;
  Real* tiles = scratch.take<Real>(padded_rows * columns);
  launch_threads(pack_tiles<Real>, padded_rows * divide_up<int64_t>(columns, kPackedColumns), stream, matrix, rows,
                 columns, tiles);
  return tiles;
}

template <class Real>
__global__ void __launch_bounds__(kThreads)
    unpack_tiles(Adders adders, const Real* tiles, int parts, int64_t rows, int64_t columns, Buffer matrix) {
  int64_t tile = adders.index();
  int place = int(take_digit(tile, kTileRows<Real>));
  int64_t column = take_digit(tile, columns), row = tile * kTileRows<Real> + place;
  const Real* first = tiles + (tile * parts * columns + column) * kTileRows<Real> + place;
  Real sum = adders.sum(first, columns * kTileRows<Real>, row < rows ? parts : 0);
  if (row < rows && adders.leads()) store(matrix, row * columns + column, sum);
}

// Calls fill(tiles), which writes [tile, part, column, row], and leaves the sum over parts in `matrix`, if there is
// one.
template <class Real, class Fill>
void sum_in_tiles(Buffer matrix, int64_t rows, int64_t columns, int64_t parts, Scratch& scratch, Stream stream,
                  Fill fill) {
  if (!matrix.data) return fill(static_cast<Real*>(nullptr));
  int64_t count = count_tiles<Real>(rows) * kTileRows<Real> * columns;
  Real* tiles = scratch.take<Real>(count * parts);
  fill(tiles);
  Adders adders(parts);
  launch_threads(unpack_tiles<Real>, adders.threads(count), stream, adders, tiles, int(parts), rows, columns, matrix);
}

}  // namespace nf
