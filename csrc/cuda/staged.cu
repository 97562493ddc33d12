// The staged tier: gates and paths from logits in memory, and the leaf mix too when there are few outputs.
//
// A "team" of up to 32 lanes walks one subtree for one row, two slots a lane. Neighbouring teams take neighbouring
// subtrees, so a warp reads and writes runs of memory. Every lane stays to the end, because the walk shuffles.
#include "cuda/partial_sums.cuh"
#include "cuda/walk.cuh"

namespace nf {
namespace {

struct Layout {
  Call call;
  int64_t nodes;  // per tree in logits
  int levels;
  int team_bits;     // log2 of the lanes in a team
  int subtree_bits;  // log2 of the subtrees in a tree
  int64_t per_head;  // subtrees
  int64_t per_row;

  Layout(Call call, int64_t nodes) : call(call), nodes(nodes), levels(walked_levels(call.depth)) {
    team_bits = levels - 1;
    subtree_bits = call.depth - levels;
    per_head = call.trees << subtree_bits;
    per_row = call.heads * per_head;
  }
  explicit Layout(Call call) : Layout(call, (int64_t(1) << call.depth) - 1) {}

  NF_INLINE int64_t team() const { return thread_number() >> team_bits; }
  NF_INLINE int lane() const { return threadIdx.x & ((1 << team_bits) - 1); }
  NF_INLINE int64_t first_leaf(int64_t subtree) const { return (subtree << levels) + 2 * lane(); }
};

// Walks subtree number `subtree`, counted over all rows. A team that is not `live` touches no memory.
template <class T, bool kGrad, class Real = RealOf<T>>
NF_INLINE void walk_subtree(const Layout& layout, Mixture in, Mixture grads, int64_t subtree, bool live,
                            const Real* value, Real* reach) {
  int lane = layout.lane();
  int position = int(subtree & ((1 << layout.subtree_bits) - 1)) << layout.levels | 2 * lane;
  int64_t tree = (subtree >> layout.subtree_bits) * layout.nodes;
  bool has_upper = live && lane > 0;
  int64_t upper = tree + node_in_slot(position | (lane == 0), layout.call.depth);
  int64_t lower = tree + node_in_slot(position + 1, layout.call.depth);

  const T* logits = static_cast<const T*>(in.logits.data);
  Real z[2] = {has_upper ? Real(logits[upper]) : Real(0), live ? Real(logits[lower]) : Real(0)};
  Real weight = live && in.roots.data ? static_cast<const Real*>(in.roots.data)[subtree] : Real(1);
  auto root = [&](int, Real gradient) {
    if (kGrad && live && lane == 0 && grads.roots.data) static_cast<Real*>(grads.roots.data)[subtree] = gradient;
    return weight;
  };

  Split<Real> splits[2];
  Real dz[2];
  split_all<2>(layout.call.gate, z, splits);
  walk<2, 32, kGrad>(splits, value, layout.levels, root, reach, dz);
  if (T* dlogits = static_cast<T*>(grads.logits.data); kGrad && dlogits) {
    if (has_upper) dlogits[upper] = T(dz[0]);
    if (live) dlogits[lower] = T(dz[1]);
  }
}

// One team per row and subtree. `reach` is written, or with kGrad holds the gradient to read.
template <class T, bool kGrad>
__global__ void __launch_bounds__(kThreads) reach_kernel(Layout layout, Mixture in, Mixture grads, Buffer reach) {
  using Real = RealOf<T>;
  int64_t subtree = layout.team();
  int64_t leaf = layout.first_leaf(subtree);
  bool live = subtree < layout.call.rows * layout.per_row;
  Real value[2] = {};
  Real found[2];
  if (kGrad && live) {
    value[0] = load<Real>(reach, leaf);
    value[1] = load<Real>(reach, leaf + 1);
  }
  walk_subtree<T, kGrad>(layout, in, grads, subtree, live, value, found);
  if (!kGrad && live) {
    store(reach, leaf, found[0]);
    store(reach, leaf + 1, found[1]);
  }
}

// A team keeps one row and head, and takes every `parts`-th subtree of that head.
template <class T>
__global__ void __launch_bounds__(kThreads) mix_kernel(Layout layout, Mixture in, Buffer out, int64_t parts) {
  using Real = RealOf<T>;
  const Call& call = layout.call;
  int64_t part = layout.team() % parts;
  int64_t row_head = layout.team() / parts;
  int64_t head = row_head % call.heads;
  bool has_work = row_head < call.rows * call.heads;
  const Real* leaves = static_cast<const Real*>(in.leaves.data);

  Real total[kMixOutputs] = {};
  for (int64_t first = 0; first < layout.per_head; first += parts) {
    int64_t subtree = first + part;
    bool live = has_work && subtree < layout.per_head;
    Real unused[2] = {};
    Real reach[2];
    walk_subtree<T, false>(layout, in, {}, row_head * layout.per_head + subtree, live, unused, reach);
    int64_t at = layout.first_leaf(head * layout.per_head + subtree) * call.outputs;
    NF_UNROLL
    for (int c = 0; c < kMixOutputs; c++) {
      if (live && c < call.outputs) total[c] += reach[0] * leaves[at + c] + reach[1] * leaves[at + call.outputs + c];
    }
  }

  NF_UNROLL
  for (int c = 0; c < kMixOutputs; c++) {
    if (c >= call.outputs) break;
    for (int bit = 0; bit < layout.team_bits; bit++) total[c] += __shfl_xor_sync(kAllLanes, total[c], 1 << bit);
    if (has_work && layout.lane() == 0) {
      store(out, (part * call.rows * call.heads + row_head) * call.outputs + c, total[c] / Real(call.trees));
    }
  }
}

// A team keeps one subtree, with its leaves and their gradients in registers, and takes every `parts`-th row.
template <class T>
__global__ void __launch_bounds__(kThreads)
    mix_gradient_kernel(Layout layout, Buffer grad, Mixture in, Mixture grads, int64_t parts) {
  using Real = RealOf<T>;
  const Call& call = layout.call;
  int64_t subtree = layout.team() % layout.per_row;
  int64_t part = layout.team() / layout.per_row;
  int64_t head = subtree / layout.per_head;
  int64_t at = layout.first_leaf(subtree) * call.outputs;
  Real share = Real(1) / Real(call.trees);

  Real leaves[2][kMixOutputs];
  Real total[2][kMixOutputs] = {};
  NF_UNROLL
  for (int i = 0; i < 2 * kMixOutputs; i++) {
    int side = i / kMixOutputs, c = i % kMixOutputs;
    leaves[side][c] = c < call.outputs ? static_cast<const Real*>(in.leaves.data)[at + side * call.outputs + c] : 0;
  }

  for (int64_t first = 0; first < call.rows; first += parts) {
    int64_t row = first + part;
    bool live = part < parts && row < call.rows;
    Real g[kMixOutputs];
    Real value[2] = {};
    Real reach[2];
    NF_UNROLL
    for (int c = 0; c < kMixOutputs; c++) {
      g[c] = live && c < call.outputs ? load<Real>(grad, (row * call.heads + head) * call.outputs + c) * share : 0;
      value[0] += g[c] * leaves[0][c];
      value[1] += g[c] * leaves[1][c];
    }
    walk_subtree<T, true>(layout, in, grads, row * layout.per_row + subtree, live, value, reach);
    NF_UNROLL
    for (int c = 0; c < kMixOutputs; c++) {
      total[0][c] += reach[0] * g[c];
      total[1][c] += reach[1] * g[c];
    }
  }

  if (!grads.leaves.data || part >= parts) return;
  at += part * (layout.per_row << layout.levels) * call.outputs;
  NF_UNROLL
  for (int i = 0; i < 2 * kMixOutputs; i++) {
    int side = i / kMixOutputs, c = i % kMixOutputs;
    if (c < call.outputs) store(grads.leaves, at + side * call.outputs + c, total[side][c]);
  }
}

template <bool kGrad>
void launch_reach(Layout layout, Mixture in, Mixture grads, Buffer reach, Stream stream) {
  with_element(in.logits.dtype, [&](auto element) {
    int64_t threads = layout.call.rows * layout.per_row << layout.team_bits;
    launch_threads(reach_kernel<decltype(element), kGrad>, threads, stream, layout, in, grads, reach);
  });
}

}  // namespace

void reach_forward(Buffer logits, Buffer roots, Buffer out, Call call, int64_t nodes, Stream stream) {
  launch_reach<false>(Layout(call, nodes), {logits, {}, roots}, {}, out, stream);
}

void reach_backward(Buffer grad, Buffer logits, Buffer roots, Buffer dlogits, Buffer droots, Call call, int64_t nodes,
                    Stream stream) {
  launch_reach<true>(Layout(call, nodes), {logits, {}, roots}, {dlogits, {}, droots}, grad, stream);
}

void mix_forward(Mixture in, Buffer out, Call call, Scratch scratch, Stream stream) {
  Layout layout(call);
  int64_t threads = call.rows * call.heads << layout.team_bits;
  // With a warp's worth of parts, its small teams read neighbouring trees and not distant rows.
  int64_t parts = std::max(parts_to_fill(threads, layout.per_head, stream),
                           std::min<int64_t>(32 >> layout.team_bits, layout.per_head));
  with_element(in.logits.dtype, [&](auto element) {
    using T = decltype(element);
    sum_in_parts<RealOf<T>>(out, call.rows * call.heads * call.outputs, parts, scratch, stream, [&](Buffer partial) {
      launch_threads(mix_kernel<T>, threads * parts, stream, layout, in, partial, parts);
    });
  });
}

void mix_backward(Buffer grad, Mixture in, Mixture grads, Call call, Scratch scratch, Stream stream) {
  Layout layout(call);
  int64_t threads = layout.per_row << layout.team_bits;
  int64_t parts = parts_to_fill(threads, call.rows, stream);
  with_element(in.logits.dtype, [&](auto element) {
    using T = decltype(element);
    sum_in_parts<RealOf<T>>(grads.leaves, 2 * threads * call.outputs, parts, scratch, stream, [&](Buffer partial) {
      Mixture written = {grads.logits, partial, grads.roots};
      launch_threads(mix_gradient_kernel<T>, threads * parts, stream, layout, grad, in, written, parts);
    });
  });
}

}  // namespace nf
