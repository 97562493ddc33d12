// Hard trees with no gradient: a row follows one path in each tree, and these kernels say where it ends.
#include "cuda/one_path.cuh"

#include "cuda/partial_sums.cuh"

namespace nf {
namespace {

template <class Real>
NF_INLINE void write_path(Path<Real> path, Buffer ends, Buffer shares, int64_t index) {
  static_cast<int64_t*>(ends.data)[index] = path.leaf;
  static_cast<Real*>(shares.data)[index] = path.share;
}

// A team takes a row and a tree. Neighbouring teams take the same tree, whose top then stays in cache.
template <class T, int N>
__global__ void __launch_bounds__(kThreads) follow_splits_kernel(Call call, const T* x, const T* weight, const T* bias,
                                                                 Buffer ends, Buffer shares, int64_t features) {
  using Real = RealOf<T>;
  int64_t team = thread_number() / kDotLanes;
  bool live = team < call.rows * call.heads * call.trees;
  int64_t row = team % call.rows;
  int64_t tree = live ? team / call.rows : 0;
  Path<Real> path = follow<Real>(call, tree, TeamLogits<T, N>(call, x, weight, bias, features, row, tree));
  if (live && team_lane() == 0) write_path(path, ends, shares, row * call.heads * call.trees + tree);
}

template <class Real>
__global__ void __launch_bounds__(kThreads)
    follow_logits_kernel(Call call, Buffer logits, Buffer ends, Buffer shares, bool oblivious) {
  int64_t all_trees = call.heads * call.trees;
  int64_t row_tree = thread_number();
  if (row_tree >= call.rows * all_trees) return;
  Path<Real> path = follow<Real>(call, row_tree % all_trees, [&](int level, int node) {
    return load<Real>(logits, oblivious ? row_tree * call.depth + level : row_tree * ((1 << call.depth) - 1) + node);
  });
  write_path(path, ends, shares, row_tree);
}

// One output, by one thread. Few are needed, and a row that holds a NaN stops after one tree.
template <class Real>
NF_INLINE Real retraced(const Call& call, const Forest& in, int64_t features, int64_t index) {
  int64_t row = index / call.outputs / call.heads;
  int64_t first = index / call.outputs % call.heads * call.trees;
  CompensatedSum<Real> sum = {};
  for (int64_t tree = first; tree < first + call.trees && sum.rounded == sum.rounded; tree++) {
    Path<Real> path = follow<Real>(call, tree, [&](int, int node) {
      int64_t split = tree * ((1 << call.depth) - 1) + node;
      Real z = 0;
      for (int64_t f = 0; f < features; f++) {
        z += load<Real>(in.x, row * features + f) * load<Real>(in.weight, split * features + f);
      }
      return in.bias.data ? z + load<Real>(in.bias, split) : z;
    });
    if (in.roots.data) path.share *= load<Real>(in.roots, row * call.heads * call.trees + tree);
    sum.add(path.share * load<Real>(in.leaves, path.leaf * call.outputs + index % call.outputs));
  }
  return sum.value();
}

// A thread looks at N outputs.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    retrace_kernel(Call call, Forest in, int64_t features, T* out, int64_t count) {
  using Real = RealOf<T>;
  int64_t first = thread_number() * N;
  if (first + N <= count) {
    Real found[N], sum = 0;
    load_runs<N, 1>(out, {first, 0, 1}, found);
    NF_UNROLL
    for (int i = 0; i < N; i++) sum += found[i];
    if (isfinite(sum)) return;
  }
  for (int64_t index = first; index < min(first + N, count); index++) {
    if (!isfinite(Real(out[index]))) out[index] = T(retraced<Real>(call, in, features, index));
  }
}

}  // namespace

void follow_splits(Buffer x, Buffer weight, Buffer bias, Buffer ends, Buffer shares, Call call, int64_t features,
                   Stream stream) {
  with_widest_loads(x.dtype, features, [&](auto element, auto width) {
    using T = decltype(element);
    launch_threads(follow_splits_kernel<T, decltype(width)::value>, call.rows * call.heads * call.trees * kDotLanes,
                   stream, call, x.as<T>(), weight.as<T>(), bias.as<T>(), ends, shares, features);
  });
}

void follow_logits(Buffer logits, Buffer ends, Buffer shares, Call call, bool oblivious, Stream stream) {
  with_real(logits.dtype, [&](auto real) {
    launch_threads(follow_logits_kernel<decltype(real)>, call.rows * call.heads * call.trees, stream, call, logits,
                   ends, shares, oblivious);
  });
}

void retrace(Forest in, Buffer out, Call call, int64_t features, Stream stream) {
  // Looking at many outputs a thread is cheaper, but leaves fewer threads for any that must be worked out again.
  constexpr int kRun = 64;
  bool in_runs = call.outputs > kRun;
  int64_t count = call.rows * call.heads * call.outputs;
  with_element(out.dtype, [&](auto element) {
    using T = decltype(element);
    launch_threads(in_runs ? retrace_kernel<T, kRun> : retrace_kernel<T, 1>,
                   in_runs ? divide_up<int64_t>(count, kRun) : count, stream, call, in, features, out.as<T>(), count);
  });
}

}  // namespace nf
