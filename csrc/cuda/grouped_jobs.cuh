// How grouped_linear's three products become jobs: one tile of one piece of one group, for one block.
// neuroforest/backends/grouped.py explains pieces, windows and slots.
#pragma once

#include "cuda/elements.cuh"
#include "cuda/grouped.h"
#include "cuda/launch.cuh"

namespace nf {

// Every product is c[m, n] = sum over k of a[m, k] * b[n, k]. A transposed operand is stored with k first.
enum class GroupedPass {
  kOutput,         // a = rows, b = weight
  kRowsGrad,       // a = grad, b = weight, transposed
  kParameterGrad,  // a = grad and b = rows, both transposed. b gets a column of ones, which makes the bias gradient.
};

__host__ __device__ constexpr bool transposes_a(GroupedPass pass) { return pass == GroupedPass::kParameterGrad; }
__host__ __device__ constexpr bool transposes_b(GroupedPass pass) { return pass != GroupedPass::kOutput; }

struct GroupedProduct {
  Buffer a, b, c;
  Buffer bias;  // to add, or with kParameterGrad its gradient
  const int64_t* offsets;
  GroupedSizes sizes;
  int64_t span;       // rows in a piece
  Buffer later_sums;  // with kParameterGrad: where later pieces write
  int64_t* owners;    // and the group of each
  int tiles_down = 0;
  int tiles_across = 0;
};

struct Piece {
  int64_t group, begin, end;
};

NF_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
NF_INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

// Empty where a window has no later piece. Whatever the offsets hold, the rows are within the batch.
NF_INLINE Piece find_piece(const GroupedProduct& product, int64_t slot) {
  const int64_t groups = product.sizes.groups;
  const int64_t window_start = larger(slot - groups + 1, 0) * product.span;
  int64_t group = slot;
  if (slot >= groups) {  // the last group that begins before the window
    group = 0;
    for (int64_t above = groups; above - group > 1;) {
      int64_t middle = (group + above) / 2;
      (product.offsets[middle] < window_start ? group : above) = middle;
    }
  }
  int64_t begin = smaller(larger(product.offsets[group], 0), product.sizes.count);
  begin += divide_up(larger(window_start - begin, 0), product.span) * product.span;
  int64_t end = smaller(smaller(product.offsets[group + 1], product.sizes.count), begin + product.span);
  return {group, begin, larger(begin, end)};
}

// A tile's share of an operand or of the result: the element where it starts, and the stride between stored rows.
struct Region {
  int64_t start, stride;
};

struct Job {
  Region a, b;
  int height, width;  // of the tile
  int64_t depth;
  Buffer c, bias;
  Region in_c;
  int64_t in_bias;
  bool has_ones;  // whether column `width` of the tile is the bias gradient
  bool wanted;
};

NF_INLINE int tile_extent(int64_t remaining) { return int(smaller(remaining, kGroupedTile)); }

template <GroupedPass kPass>
NF_INLINE Job find_job(const GroupedProduct& product) {
  const auto [count, groups, inputs, outputs] = product.sizes;
  const unsigned tiles = product.tiles_down * product.tiles_across;
  const int64_t slot = blockIdx.x / tiles;
  const int64_t m = int64_t(blockIdx.x % tiles / product.tiles_across) * kGroupedTile;
  const int64_t n = int64_t(blockIdx.x % product.tiles_across) * kGroupedTile;
  const auto [group, begin, end] = find_piece(product, slot);

  Job job{};
  job.c = product.c;
  job.bias = product.bias;
  job.wanted = begin < end;
  if constexpr (kPass != GroupedPass::kParameterGrad) {
    const int64_t weight = group * inputs * outputs;
    job.a = {begin * inputs, inputs};
    job.b = transposes_b(kPass) ? Region{weight + n, outputs} : Region{weight + n * inputs, inputs};
    job.height = int(end - begin);
    job.width = tile_extent(outputs - n);
    job.depth = inputs;
    job.in_c = {begin * outputs + n, outputs};
    job.in_bias = group * outputs + n;
  } else {
    job.a = {begin * outputs + m, outputs};
    job.b = {begin * inputs + n, inputs};
    job.height = tile_extent(outputs - m);
    job.width = tile_extent(inputs - n);
    job.depth = end - begin;
    job.has_ones = product.bias.data && job.width < kGroupedTile;
    if (slot < groups) {
      job.wanted = true;  // an empty group writes its zeros
      job.in_c = {(group * outputs + m) * inputs + n, inputs};
      job.in_bias = group * outputs + m;
    } else {
      const int64_t sums = (slot - groups) * outputs * (inputs + (product.bias.data != nullptr));
      job.c = job.bias = product.later_sums;
      job.in_c = {sums + m * inputs + n, inputs};
      job.in_bias = sums + outputs * inputs + m;
      if (m == 0 && n == 0 && threadIdx.x == 0) product.owners[slot - groups] = job.wanted ? group : -1;
    }
  }
  return job;
}

// What column n of the tile has added to it.
template <GroupedPass kPass, class Real>
NF_INLINE Real bias_at(const Job& job, int n) {
  if (kPass != GroupedPass::kOutput || !job.bias.data || n >= job.width) return 0;
  return load<Real>(job.bias, job.in_bias + n);
}

// Parameter gradients keep the precision of their sums.
template <GroupedPass kPass, class Element>
using ResultOf = std::conditional_t<kPass == GroupedPass::kParameterGrad, RealOf<Element>, Element>;

// Writes element (m, n) of the tile, if there is one.
template <GroupedPass kPass, class Element, class Real>
NF_INLINE void write_element(const Job& job, int m, int n, Real value) {
  using Result = ResultOf<kPass, Element>;
  if (m >= job.height) return;
  if (n < job.width) {
    static_cast<Result*>(job.c.data)[job.in_c.start + m * job.in_c.stride + n] = Result(value);
  } else if (kPass == GroupedPass::kParameterGrad && job.has_ones && n == job.width) {
    static_cast<Result*>(job.bias.data)[job.in_bias + m] = Result(value);
  }
}

// Each runs `blocks` jobs.
void multiply_on_tensor_cores(GroupedPass pass, const GroupedProduct& product, unsigned blocks, bool allow_tf32,
                              Stream stream);
void multiply_plainly(GroupedPass pass, const GroupedProduct& product, unsigned blocks, Stream stream);

// Calls body(std::integral_constant<GroupedPass, pass>()).
template <class Body>
void with_pass(GroupedPass pass, Body body) {
  switch (pass) {
    case GroupedPass::kOutput:
      return body(std::integral_constant<GroupedPass, GroupedPass::kOutput>());
    case GroupedPass::kRowsGrad:
      return body(std::integral_constant<GroupedPass, GroupedPass::kRowsGrad>());
    case GroupedPass::kParameterGrad:
      return body(std::integral_constant<GroupedPass, GroupedPass::kParameterGrad>());
  }
}

}  // namespace nf
