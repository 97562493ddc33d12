// Once paths are sorted by leaf, those through any node are neighbours. A node may have none or all of a tree's rows,
// so the order is cut into windows. One kernel sums each window that lies within a node. In the next, a node adds up
// its windows and the paths at either end.
#include "cuda/node_sums.h"

#include "cuda/partial_sums.cuh"

namespace nf {
namespace {

constexpr int kLaneColumns = 4;
constexpr int kWarpColumns = 32 * kLaneColumns;

// A warp takes one sum, or kWarpColumns of its columns. The factors' own sum is a last column, of ones.
template <class T>
struct Summer {
  using Real = RealOf<T>;

  const int64_t *ends, *order, *offsets;
  const Real* factors;
  const T* vectors;
  Real* window_sums;  // [windows, levels, columns]
  int64_t paths_per_vector, width, columns, chunks;
  int depth, levels, window_bits;

  // Takes the warp's columns off its number, and gives the first of this lane's, which are 32 apart.
  NF_INLINE int64_t take_column(int64_t& warp) const {
    return (chunks > 1 ? take_digit(warp, chunks) * kWarpColumns : 0) + threadIdx.x % 32;
  }

  // Each lane looks up one path, so that the loads of 32 vectors wait for nothing.
  NF_INLINE void add_paths(int64_t begin, int64_t end, int level, int64_t column, CompensatedSum<Real>* totals) const {
    for (; begin < end; begin += 32) {
      int count = int(min(int64_t(32), end - begin));
      int64_t path = order[begin + min(int(threadIdx.x % 32), count - 1)];
      Real own_factor = factors ? factors[path * levels + level] : Real(1);
      int64_t own_start = path / paths_per_vector * width;
      Real sums[kLaneColumns] = {};
      NF_UNROLL_FOUR_TIMES
      for (int lane = 0; lane < count; lane++) {
        Real factor = __shfl_sync(kAllLanes, own_factor, lane);
        const T* vector = vectors + __shfl_sync(kAllLanes, own_start, lane) + column;
        NF_UNROLL
        for (int i = 0; i < kLaneColumns; i++) {
          sums[i] += factor * (column + 32 * i < width ? Real(vector[32 * i]) : Real(1));
        }
      }
      NF_UNROLL
      for (int i = 0; i < kLaneColumns; i++) totals[i].add(sums[i]);
    }
  }

  NF_INLINE Real* window_sum(int64_t window, int level) const {
    return window_sums + (window * levels + level) * columns;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 2 * kResidentBlocks<T>) sum_windows(Summer<T> summer, int64_t windows) {
  int64_t window = thread_number() / 32;
  int64_t column = summer.take_column(window);
  int level = int(take_digit(window, summer.levels));
  if (window >= windows) return;
  int64_t begin = window << summer.window_bits, end = (window + 1) << summer.window_bits;
  if ((summer.ends[summer.order[begin]] ^ summer.ends[summer.order[end - 1]]) >> (summer.depth - level)) return;
  CompensatedSum<RealOf<T>> sums[kLaneColumns] = {};
  summer.add_paths(begin, end, level, column, sums);
  NF_UNROLL
  for (int i = 0; i < kLaneColumns; i++) {
    if (column + 32 * i < summer.columns) summer.window_sum(window, level)[column + 32 * i] = sums[i].value();
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, 2 * kResidentBlocks<T>)
    sum_nodes(Summer<T> summer, int64_t nodes, Buffer out, Buffer factor_sums) {
  using Real = RealOf<T>;
  int64_t number = thread_number() / 32;
  int64_t column = summer.take_column(number);
  if (number >= nodes) return;
  int64_t tree = number;
  int node = int(take_digit(tree, (1 << summer.levels) - 1)) + 1;
  int level = 31 - __clz(node);
  const int64_t* offsets = summer.offsets + (tree << summer.depth) + ((node - (1 << level)) << (summer.depth - level));
  int64_t begin = offsets[0], end = offsets[1 << (summer.depth - level)];

  CompensatedSum<Real> sums[kLaneColumns] = {};
  NF_KEEP_LOOP
  while (begin < end) {
    int64_t window = begin >> summer.window_bits;
    int64_t next = min(end, (window + 1) << summer.window_bits);
    if (next - begin < int64_t(1) << summer.window_bits) {
      summer.add_paths(begin, next, level, column, sums);
      begin = next;
      continue;
    }
    NF_UNROLL_FOUR_TIMES
    for (; window < end >> summer.window_bits; window++) {
      NF_UNROLL
      for (int i = 0; i < kLaneColumns; i++) {
        if (column + 32 * i < summer.columns) sums[i].add(summer.window_sum(window, level)[column + 32 * i]);
      }
    }
    begin = window << summer.window_bits;
  }

  NF_UNROLL
  for (int i = 0; i < kLaneColumns; i++, column += 32) {
    if (column < summer.width) store(out, number * summer.width + column, sums[i].value());
    if (column == summer.width && factor_sums.data) store(factor_sums, number, sums[i].value());
  }
}

}  // namespace

void sum_by_node(SortedPaths paths, NodeTerms terms, int depth, Buffer sums, Buffer factor_sums, Scratch scratch,
                 Stream stream) {
  int64_t width = sums.data ? terms.width : 0;
  int64_t columns = width + (factor_sums.data != nullptr), chunks = divide_up<int64_t>(columns, kWarpColumns);
  if (columns == 0) return;
  // Windows of about the square root of the rows keep both kernels' sums short.
  int window_bits = 0;
  while (1 << window_bits < kShortestWindow || paths.rows > int64_t(2) << 2 * window_bits) window_bits++;
  int levels = std::max(1, depth);
  int64_t windows = paths.count >> window_bits, nodes = (paths.leaves >> depth) * ((1 << levels) - 1);
  with_element(terms.vectors.dtype, [&](auto element) {
    using T = decltype(element);
    Summer<T> summer{paths.ends.as<int64_t>(),
                     paths.order.as<int64_t>(),
                     paths.offsets.as<int64_t>(),
                     terms.factors.as<RealOf<T>>(),
                     terms.vectors.as<T>(),
                     scratch.take<RealOf<T>>(windows * levels * columns),
                     terms.paths_per_vector,
                     width,
                     columns,
                     chunks,
                     depth,
                     levels,
                     window_bits};
    launch_threads(sum_windows<T>, windows * levels * chunks * 32, stream, summer, windows);
    launch_threads(sum_nodes<T>, nodes * chunks * 32, stream, summer, nodes, sums, factor_sums);
  });
}

}  // namespace nf
