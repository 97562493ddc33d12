// A stable counting sort by one digit of the group id, in two launches.
//
// A block takes a stretch of rows, and thread d keeps its books for digit d. The first kernel counts each block's
// digits. In the second, every block scans that small table for itself and then places its rows in order.
#include <algorithm>

#include "cuda/launch.cuh"
#include "cuda/routing.h"

namespace nf {
namespace {

constexpr int kDigits = 1 << kDigitBits;
constexpr int kWarps = kThreads / 32;
static_assert(kDigits == kThreads);

struct Sort {
  const int64_t* groups;
  const int64_t* before;  // the order in which to take the rows, or null for the batch's
  int64_t* table;         // [blocks, kDigits]
  int64_t rows, count, per_block;
  int shift;

  NF_INLINE int64_t begin() const { return blockIdx.x * per_block; }
  NF_INLINE int64_t end() const { return begin() + per_block < rows ? begin() + per_block : rows; }
  NF_INLINE int64_t row_at(int64_t place) const { return before ? before[place] : place; }
  // Any id gives a digit in range, so a bad one cannot lead out of bounds.
  NF_INLINE int digit_of(int64_t group) const { return int(group >> shift & (kDigits - 1)); }
};

__global__ void __launch_bounds__(kThreads) count_digits(Sort sort) {
  __shared__ unsigned counts[kDigits];
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int64_t place = sort.begin() + threadIdx.x; place < sort.end(); place += kThreads) {
    int64_t group = sort.groups[sort.row_at(place)];
    if (group < 0 || group >= sort.count) fail_assertion("a group id is out of range");
    atomicAdd(&counts[sort.digit_of(group)], 1u);
  }
  __syncthreads();
  sort.table[blockIdx.x * kDigits + threadIdx.x] = counts[threadIdx.x];
}

__global__ void __launch_bounds__(kThreads) place_rows(Sort sort, int64_t* order, int64_t* position, int64_t* offsets) {
  __shared__ int64_t totals[kDigits];
  __shared__ int warp_counts[kWarps][kDigits];
  __shared__ int64_t warp_starts[kWarps][kDigits];
  const int own_digit = threadIdx.x;
  const int warp = threadIdx.x / 32;
  const unsigned lanes_before = (1u << threadIdx.x % 32) - 1;

  int64_t total = 0;
  int64_t in_earlier_blocks = 0;
  for (unsigned block = 0; block < gridDim.x; block++) {
    if (block == blockIdx.x) in_earlier_blocks = total;
    total += sort.table[block * kDigits + own_digit];
  }
  totals[own_digit] = total;
  for (int w = 0; w < kWarps; w++) warp_counts[w][own_digit] = 0;
  __syncthreads();
  int64_t start = 0;
  for (int lower = 0; lower < own_digit; lower++) start += totals[lower];
  if (offsets && blockIdx.x == 0) {
    if (own_digit < sort.count) offsets[own_digit] = start;
    if (own_digit == 0) offsets[sort.count] = sort.rows;
  }

  int64_t next_free = start + in_earlier_blocks;
  for (int64_t first = sort.begin(); first < sort.end(); first += kThreads) {
    bool live = first + threadIdx.x < sort.end();
    int64_t row = live ? sort.row_at(first + threadIdx.x) : 0;
    int digit = live ? sort.digit_of(sort.groups[row]) : kDigits;
    unsigned peers = __match_any_sync(kAllLanes, digit);
    int rank = __popc(peers & lanes_before);
    if (live && rank == 0) warp_counts[warp][digit] = __popc(peers);
    __syncthreads();

    for (int w = 0; w < kWarps; w++) {
      warp_starts[w][own_digit] = next_free;
      next_free += warp_counts[w][own_digit];
      warp_counts[w][own_digit] = 0;
    }
    __syncthreads();

    if (live) {
      int64_t place = warp_starts[warp][digit] + rank;
      order[place] = row;
      if (position) position[row] = place;
    }
  }
}

}  // namespace

void sort_digit(Buffer groups, int64_t rows, int64_t count, int shift, Buffer before, Buffer order, Buffer position,
                Buffer offsets, Scratch scratch, Stream stream) {
  constexpr int64_t kMostBlocks = 256;  // each of them reads the counts of all
  constexpr int64_t kFewestRounds = 2;
  int64_t per_block = kThreads * std::max(kFewestRounds, divide_up(rows, kMostBlocks * kThreads));
  auto blocks = unsigned(std::max<int64_t>(1, divide_up(rows, per_block)));
  auto* table = scratch.take<int64_t>(blocks * kDigits);
  Sort sort{groups.as<int64_t>(), before.as<int64_t>(), table, rows, count, per_block, shift};
  launch(count_digits, blocks, kThreads, 0, stream, sort);
  launch(place_rows, blocks, kThreads, 0, stream, sort, order.as<int64_t>(), position.as<int64_t>(),
         offsets.as<int64_t>());
}

}  // namespace nf
