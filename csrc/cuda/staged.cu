// The staged tier: gates and paths from logits in memory, and the leaf mix too when there are few outputs.
//
// In every kernel a lane keeps its place in a row and takes every `parts`-th row, so it works out its addresses and
// loads its leaves once.
#include "cuda/partial_sums.cuh"
#include "cuda/staged_walker.cuh"

namespace nf {
namespace {

// Calls body(count), where count::value is the number of outputs.
template <int kCount = 1, class Body>
NF_INLINE void with_outputs(int64_t outputs, Body body) {
  if constexpr (kCount < kMixOutputs) {
    if (int(outputs) > kCount) return with_outputs<kCount + 1>(outputs, body);
  }
  body(std::integral_constant<int, kCount>());
}

// Loads kRuns runs of N rows of a [..., outputs] tensor, times `scale`, as table[output][row]. `runs` counts rows.
template <int N, int kRuns, class Real>
NF_INLINE void load_by_output(Buffer tensor, int64_t outputs, Runs runs, Real scale, Real (*table)[N * kRuns]) {
  with_outputs(outputs, [&](auto count) {
    constexpr int kCount = decltype(count)::value;
    Real found[kRuns * N * kCount];
    with_pointer<Real>(tensor, [&](auto* data) {
      load_runs<N * kCount, kRuns>(data, {runs.first * kCount, runs.apart * kCount, runs.live}, found);
    });
    NF_UNROLL
    for (int i = 0; i < kRuns * N * kCount; i++) table[i % kCount][i / kCount] = found[i] * scale;
  });
}

// The way back, for the N rows from `first`.
template <int N, class Real>
NF_INLINE void store_by_output(Buffer tensor, int64_t outputs, int64_t first, const Real (*table)[N]) {
  with_outputs(outputs, [&](auto count) {
    constexpr int kCount = decltype(count)::value;
    Real values[N * kCount];
    NF_UNROLL
    for (int i = 0; i < N * kCount; i++) values[i] = table[i % kCount][i / kCount];
    with_pointer<Real>(tensor, [&](auto* data) { store_runs<N * kCount, 1>(data, {first * kCount, 0, 1}, values); });
  });
}

// The same tensor, with a dtype that the compiler knows.
template <class Real>
NF_INLINE Buffer known_wide(Buffer tensor) {
  return {tensor.data, kWideDType<Real>};
}

// Each tree is a row of its own. `reach` is written, or with kGrad holds the gradient to read.
template <class T, int kSlots, bool kGrad>
__global__ void __launch_bounds__(kThreads)
    reach_kernel(Subtrees all, Parts rows, Mixture in, Mixture grads, Buffer reach) {
  using Real = RealOf<T>;
  constexpr int kTrees = kLaneSlots / kSlots;
  int64_t subtree = thread_number() >> all.team_bits;
  int64_t apart = rows.parts << all.subtree_bits;
  int steps = rows.steps_of(subtree >> all.subtree_bits);
  Walker<T, kSlots, kGrad> walker(all, in, grads, subtree, apart, kTrees * apart, steps > 0);

  Runs runs = {walker.leaf_number(subtree), apart << all.levels, steps};
  for (int step = 0; step < rows.steps; step += kTrees) {
    Real given[kLaneSlots], found[kLaneSlots];
    walker.fetch(runs.live);
    if (kGrad) with_pointer<Real>(reach, [&](auto* data) { load_runs<kSlots, kTrees>(data, runs, given); });
    walker.walk_and_move_on(found, [&](Real* value) {
      NF_UNROLL
      for (int i = 0; i < kLaneSlots; i++) value[i] = given[i];
    });
    if (!kGrad) with_pointer<Real>(reach, [&](auto* data) { store_runs<kSlots, kTrees>(data, runs, found); });
    runs.first += kTrees * runs.apart;
    runs.live -= kTrees;
  }
}

// Up to 32 neighbouring lanes, which share a head and add up their outputs. Each group of a head writes one part.
struct Groups {
  int bits = 0;  // log2 of the lanes in a group
  int64_t per_head;

  explicit Groups(const Subtrees& all) {
    int64_t lanes = divide_up<int64_t>(all.per_head << all.levels, kLaneSlots);
    while (bits < 5 && 1 << bits < lanes) bits++;
    per_head = divide_up<int64_t>(lanes, 1 << bits);
  }
};

template <class T, int kSlots>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    mix_kernel(Subtrees all, Groups groups, Parts rows, Mixture in, Buffer out) {
  using Real = RealOf<T>;
  constexpr int kTrees = kLaneSlots / kSlots;
  const Call& call = all.call;
  int lane = threadIdx.x & ((1 << groups.bits) - 1);
  int64_t part = thread_number() >> groups.bits;
  int64_t group = take_digit(part, groups.per_head);
  int64_t row_head = part;
  int64_t head = take_digit(part, call.heads);
  int steps = rows.steps_of(part);

  int teams = 1 << (groups.bits - all.team_bits);
  int64_t subtree = group * kTrees * teams + (lane >> all.team_bits);  // in its head
  int live = 0;
  NF_UNROLL
  for (int k = 0; k < kTrees; k++) live += subtree + k * teams < all.per_head;
  Walker<T, kSlots, false> walker(all, in, {}, row_head * all.per_head + subtree, teams, rows.parts * all.per_row,
                                  true);
  Real leaves[kMixOutputs][kLaneSlots];
  Runs held = {walker.leaf_number(head * all.per_head + subtree), teams * kSlots, live};
  load_by_output<kSlots, kTrees>(known_wide<Real>(in.leaves), call.outputs, held, Real(1) / Real(call.trees), leaves);

  int64_t at = group * call.rows * call.heads + row_head;
  for (int step = 0; step < rows.steps; step++, at += rows.parts * call.heads) {
    Real reach[kLaneSlots];
    walker.fetch(step < steps ? live : 0);
    walker.walk_and_move_on(reach);
    with_outputs(call.outputs, [&](auto count) {
      constexpr int kCount = decltype(count)::value;
      Real total[kCount] = {};
      NF_UNROLL
      for (int i = 0; i < kCount * kLaneSlots; i++) {
        int slot = i / kCount, c = i % kCount;
        total[c] += reach[slot] * leaves[c][slot];
      }
      NF_UNROLL
      for (int bit = 0; bit < 5; bit++) {
        if (bit == groups.bits) break;
        NF_UNROLL
        for (int c = 0; c < kCount; c++) total[c] += __shfl_xor_sync(kAllLanes, total[c], 1 << bit);
      }
      Runs written = {at * kCount, 0, lane == 0 && step < steps};
      with_pointer<Real>(out, [&](auto* data) { store_runs<kCount, 1>(data, written, total); });
    });
  }
}

// A lane's shallow trees are the same tree in several rows.
template <class T, int kSlots>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    mix_gradient_kernel(Subtrees all, Parts rows, Buffer grad, Mixture in, Mixture grads) {
  using Real = RealOf<T>;
  constexpr int kTrees = kLaneSlots / kSlots;
  const Call& call = all.call;
  int64_t first = thread_number() >> all.team_bits;
  int64_t row_head = first / all.per_head;
  int64_t part = first / all.per_row;
  int64_t apart = rows.parts * all.per_row;
  int steps = rows.steps_of(part);
  Walker<T, kSlots, true> walker(all, in, grads, first, apart, kTrees * apart, steps > 0);

  Real leaves[kMixOutputs][kSlots];
  Real total[kMixOutputs][kSlots] = {};
  Runs held = {walker.leaf_number(first - part * all.per_row), 0, 1};
  load_by_output<kSlots, 1>(known_wide<Real>(in.leaves), call.outputs, held, Real(1), leaves);

  Real share = Real(1) / Real(call.trees);
  Runs runs = {row_head, rows.parts * call.heads, steps};
  for (int step = 0; step < rows.steps; step += kTrees) {
    Real g[kMixOutputs][kTrees];
    Real reach[kLaneSlots];
    auto for_each_term = [&](auto add) {
      NF_UNROLL
      for (int c = 0; c < kMixOutputs; c++) {
        if (c > 0 && c >= int(call.outputs)) break;
        NF_UNROLL
        for (int i = 0; i < kLaneSlots; i++) add(c, i, g[c][i / kSlots]);
      }
    };
    walker.fetch(runs.live);
    load_by_output<1, kTrees>(grad, call.outputs, runs, share, g);
    walker.walk_and_move_on(reach, [&](Real* value) {
      for_each_term([&](int c, int i, Real g) { value[i] += g * leaves[c][i % kSlots]; });
    });
    for_each_term([&](int c, int i, Real g) { total[c][i % kSlots] += g * reach[i]; });
    runs.first += kTrees * runs.apart;
    runs.live -= kTrees;
  }
  if (grads.leaves.data && thread_number() < apart << all.team_bits) {
    store_by_output<kSlots>(grads.leaves, call.outputs, thread_number() * kSlots, total);
  }
}

// Calls body(T(), slots), where a lane holds slots::value slots of a tree.
template <class Body>
void with_walker(DType dtype, int depth, Body body) {
  with_element(dtype, [&](auto element) {
    if (depth == 1) return body(element, std::integral_constant<int, 2>());
    if (depth == 2) return body(element, std::integral_constant<int, 4>());
    body(element, std::integral_constant<int, kLaneSlots>());
  });
}

template <bool kGrad>
void launch_reach(Subtrees all, Mixture in, Mixture grads, Buffer reach, Stream stream) {
  with_walker(in.logits.dtype, all.call.depth, [&](auto element, auto slots) {
    constexpr int kSlots = decltype(slots)::value;
    int64_t threads = int64_t(1) << (all.subtree_bits + all.team_bits);
    int64_t trees = all.call.rows * all.call.heads * all.call.trees;
    Parts rows(trees, parts_to_fill(8, threads, stream), kLaneSlots / kSlots);
    launch_threads(reach_kernel<decltype(element), kSlots, kGrad>, threads * rows.parts, stream, all, rows, in, grads,
                   reach);
  });
}

}  // namespace

void reach_forward(Buffer logits, Buffer roots, Buffer out, Call call, int64_t nodes, Stream stream) {
  launch_reach<false>(Subtrees(call, nodes), {logits, {}, roots}, {}, out, stream);
}

void reach_backward(Buffer grad, Buffer logits, Buffer roots, Buffer dlogits, Buffer droots, Call call, int64_t nodes,
                    Stream stream) {
  launch_reach<true>(Subtrees(call, nodes), {logits, {}, roots}, {dlogits, {}, droots}, grad, stream);
}

void mix_forward(Mixture in, Buffer out, Call call, Scratch scratch, Stream stream) {
  Subtrees all(call);
  Groups groups(all);
  int64_t threads = call.heads * groups.per_head << groups.bits;
  Parts rows(call.rows, parts_to_fill(6, threads, stream), 1);
  with_walker(in.logits.dtype, call.depth, [&](auto element, auto slots) {
    auto kernel = mix_kernel<decltype(element), decltype(slots)::value>;
    sum_in_parts<RealOf<decltype(element)>>(
        out, call.rows * call.heads * call.outputs, groups.per_head, scratch, stream,
        [&](Buffer partial) { launch_threads(kernel, threads * rows.parts, stream, all, groups, rows, in, partial); });
  });
}

void mix_backward(Buffer grad, Mixture in, Mixture grads, Call call, Scratch scratch, Stream stream) {
  Subtrees all(call);
  int64_t threads = all.per_row << all.team_bits;
  int64_t count = (all.per_row << all.levels) * call.outputs;
  with_walker(in.logits.dtype, call.depth, [&](auto element, auto slots) {
    constexpr int kSlots = decltype(slots)::value;
    auto kernel = mix_gradient_kernel<decltype(element), kSlots>;
    // Each part writes a sum for every leaf, so the more leaves a lane holds, the fewer parts.
    Parts rows(call.rows, parts_to_fill(2 * kLaneSlots / kSlots, threads, stream), 4);
    sum_in_parts<RealOf<decltype(element)>>(grads.leaves, count, rows.parts, scratch, stream, [&](Buffer partial) {
      Mixture written = {grads.logits, partial, grads.roots};
      launch_threads(kernel, threads * rows.parts, stream, all, rows, grad, in, written);
    });
  });
}

}  // namespace nf
