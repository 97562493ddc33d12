// Hard trees with no gradient: a row follows one path in each tree, and these kernels say where it ends.
#include "cuda/elements.cuh"
#include "cuda/forest.h"
#include "cuda/launch.cuh"

namespace nf {
namespace {

constexpr int kDotLanes = 8;

// logit(level, node) gives the logit of a node by its breadth-first number.
template <class Real, class Logit>
NF_INLINE void follow(const Call& call, int64_t row, int64_t tree, bool writes, Buffer ends, Buffer shares,
                      Logit logit) {
  int node = 1;  // counted from 1, a node's children are 2n and 2n + 1
  Real share = Real(1) / Real(call.trees);
  for (int level = 0; level < call.depth; level++) {
    Real z = logit(level, node - 1);
    if (z != z) share = z;
    node = 2 * node + !(z > 0);
  }
  if (!writes) return;
  int64_t at = row * call.heads * call.trees + tree;
  static_cast<int64_t*>(ends.data)[at] = ((tree - 1) * (1 << call.depth)) + node;
  static_cast<Real*>(shares.data)[at] = share;
}

// Eight lanes share a row and a tree. Neighbouring teams take the same tree, whose top then stays in cache.
template <class T>
__global__ void __launch_bounds__(kThreads) follow_splits_kernel(Call call, const T* x, const T* weight, const T* bias,
                                                                 Buffer ends, Buffer shares, int64_t features) {
  using Real = RealOf<T>;
  int lane = threadIdx.x % kDotLanes;
  int64_t team = thread_number() / kDotLanes;
  bool live = team < call.rows * call.heads * call.trees;
  int64_t row = team % call.rows;
  int64_t tree = live ? team / call.rows : 0;
  follow<Real>(call, row, tree, live && lane == 0, ends, shares, [&](int, int node) {
    int64_t split = tree * ((1 << call.depth) - 1) + node;
    Real z = 0;
    for (int64_t f = lane; f < features; f += kDotLanes) {
      z += Real(x[row * features + f]) * Real(weight[split * features + f]);
    }
    for (int stride = 1; stride < kDotLanes; stride *= 2) z += __shfl_xor_sync(kAllLanes, z, stride);
    return bias ? z + Real(bias[split]) : z;
  });
}

template <class Real>
__global__ void __launch_bounds__(kThreads)
    follow_logits_kernel(Call call, Buffer logits, Buffer ends, Buffer shares, bool oblivious) {
  int64_t all_trees = call.heads * call.trees;
  int64_t row_tree = thread_number();
  if (row_tree >= call.rows * all_trees) return;
  follow<Real>(call, row_tree / all_trees, row_tree % all_trees, true, ends, shares, [&](int level, int node) {
    return load<Real>(logits, oblivious ? row_tree * call.depth + level : row_tree * ((1 << call.depth) - 1) + node);
  });
}

}  // namespace

void follow_splits(Buffer x, Buffer weight, Buffer bias, Buffer ends, Buffer shares, Call call, int64_t features,
                   Stream stream) {
  with_element(x.dtype, [&](auto element) {
    using T = decltype(element);
    launch_threads(follow_splits_kernel<T>, call.rows * call.heads * call.trees * kDotLanes, stream, call, x.as<T>(),
                   weight.as<T>(), bias.as<T>(), ends, shares, features);
  });
}

void follow_logits(Buffer logits, Buffer ends, Buffer shares, Call call, bool oblivious, Stream stream) {
  with_real(logits.dtype, [&](auto real) {
    launch_threads(follow_logits_kernel<decltype(real)>, call.rows * call.heads * call.trees, stream, call, logits,
                   ends, shares, oblivious);
  });
}

}  // namespace nf
