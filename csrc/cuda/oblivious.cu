// Oblivious trees, which have one split per level.
//
// A thread evaluates one row's gates for one tree, once, and then takes the leaves 16 at a time: the lowest four
// levels go through the walk, and the levels above give each such "chunk" its weight. Outputs go four at a time.
#include "cuda/partial_sums.cuh"
#include "cuda/walk.cuh"

namespace nf {
namespace {

constexpr int kLowLevels = 4;
constexpr int kChunk = 1 << kLowLevels;
constexpr int kBatch = 4;  // outputs at a time
constexpr int kUsualDepth = 6;
constexpr int kMaxDepth = 16;

// How far the node in a chunk's slot is above the leaves, less one.
NF_INLINE constexpr int height_of(int slot) { return slot & 1 ? 0 : slot & 2 ? 1 : slot & 4 ? 2 : 3; }

// One row's gates for one tree, by height: the bit of a leaf's number that each decides. Unrolling every loop to
// kLevels keeps them in registers.
template <class Real, int kLevels>
struct Tree {
  int depth;
  Real weight;
  Split<Real> gates[kLevels];

  NF_INLINE Tree(const Call& call, Mixture in, int64_t row_tree) : depth(call.depth) {
    weight = in.roots.data ? static_cast<const Real*>(in.roots.data)[row_tree] : Real(1);
    Real z[kLevels];
    NF_UNROLL
    for (int h = 0; h < kLevels; h++) z[h] = h < depth ? load<Real>(in.logits, (row_tree + 1) * depth - 1 - h) : 0;
    split_all<kLevels>(call.gate, z, gates);
    // A tree of fewer than four levels is the leftmost corner of its chunk.
    NF_UNROLL
    for (int h = 0; h < kLevels; h++) {
      if (h >= depth) gates[h] = {1, 0, 0};
    }
  }

  // The reach of a chunk's leaves. With kGrad, also adds to dz, by height, and to the weight's gradient.
  template <bool kGrad>
  NF_INLINE void walk_chunk(int chunk, const Real* value, Real* reach, Real* dz, Real& dweight) const {
    auto goes_right = [&](int h) { return chunk >> (h - kLowLevels) & 1; };
    auto root = [&](int, Real gradient) {
      Real above[kLevels];
      Real reached = weight;
      NF_UNROLL
      for (int h = kLevels - 1; h >= kLowLevels; h--) {
        above[h] = reached;
        reached *= goes_right(h) ? gates[h].right : gates[h].left;
      }
      if constexpr (kGrad) {
        NF_UNROLL
        for (int h = kLowLevels; h < kLevels; h++) {
          dz[h] += above[h] * gates[h].slope * (goes_right(h) ? -gradient : gradient);
          gradient *= goes_right(h) ? gates[h].right : gates[h].left;
        }
        dweight += gradient;
      }
      return reached;
    };
    Split<Real> splits[kChunk];
    Real by_slot[kChunk];
    NF_UNROLL
    for (int slot = 0; slot < kChunk; slot++) splits[slot] = gates[height_of(slot)];
    walk<kChunk, 1, kGrad>(splits, value, kLowLevels, root, reach, by_slot);
    if constexpr (kGrad) {
      NF_UNROLL
      for (int slot = 1; slot < kChunk; slot++) dz[height_of(slot)] += by_slot[slot];
    }
  }

  NF_INLINE void reach_of(int chunk, Real* reach) const {
    Real unused[kChunk] = {};
    walk_chunk<false>(chunk, unused, reach, unused, unused[0]);
  }
};

__host__ __device__ inline int chunks_of(const Call& call) { return divide_up(1 << call.depth, kChunk); }
__host__ __device__ inline int64_t batches_of(const Call& call) { return divide_up<int64_t>(call.outputs, kBatch); }

// Splits a thread's number into coordinates, fastest first.
NF_INLINE int64_t take_digit(int64_t& number, int64_t base) {
  int64_t digit = number % base;
  number /= base;
  return digit;
}

// A thread keeps a row, a head and a batch of outputs, and takes every `parts`-th tree.
// Rows lie across lanes, so a warp reads each leaf value once.
template <class Real, int kLevels>
__global__ void __launch_bounds__(kThreads) output_kernel(Call call, Mixture in, Buffer out, int64_t parts) {
  int64_t number = thread_number();
  int64_t row = take_digit(number, call.rows);
  int64_t first = take_digit(number, batches_of(call)) * kBatch;
  int64_t head = take_digit(number, call.heads);
  int64_t part = number;
  if (part >= parts) return;

  Real total[kBatch] = {};
  for (int64_t t = head * call.trees + part; t < (head + 1) * call.trees; t += parts) {
    Tree<Real, kLevels> tree(call, in, row * call.heads * call.trees + t);
    for (int chunk = 0; chunk < chunks_of(call); chunk++) {
      const Real* leaves =
          static_cast<const Real*>(in.leaves.data) + ((t << call.depth) + chunk * kChunk) * call.outputs;
      Real reach[kChunk];
      tree.reach_of(chunk, reach);
      NF_UNROLL
      for (int c = 0; c < kBatch; c++) {
        if (first + c >= call.outputs) break;
        Real sum = 0;
        NF_UNROLL
        for (int leaf = 0; leaf < kChunk; leaf++) {
          if (leaf < 1 << call.depth) sum += reach[leaf] * leaves[leaf * call.outputs + first + c];
        }
        total[c] += sum;
      }
    }
  }
  int64_t at = ((part * call.rows + row) * call.heads + head) * call.outputs + first;
  NF_UNROLL
  for (int c = 0; c < kBatch; c++) {
    if (first + c < call.outputs) store(out, at + c, total[c] / Real(call.trees));
  }
}

// One thread per row and tree.
template <class Real, int kLevels>
__global__ void __launch_bounds__(kThreads) logit_gradient_kernel(Call call, Buffer grad, Mixture in, Mixture grads) {
  int64_t t = thread_number();
  int64_t row = take_digit(t, call.rows);
  if (t >= call.heads * call.trees) return;
  int64_t row_tree = row * call.heads * call.trees + t;
  int64_t grad_at = (row * call.heads + t / call.trees) * call.outputs;
  Real share = Real(1) / Real(call.trees);

  Tree<Real, kLevels> tree(call, in, row_tree);
  Real dz[kLevels] = {};
  Real dweight = 0;
  for (int chunk = 0; chunk < chunks_of(call); chunk++) {
    const Real* leaves = static_cast<const Real*>(in.leaves.data) + ((t << call.depth) + chunk * kChunk) * call.outputs;
    Real value[kChunk] = {};
    Real reach[kChunk];
    for (int64_t c = 0; c < call.outputs; c++) {
      Real g = load<Real>(grad, grad_at + c) * share;
      NF_UNROLL
      for (int leaf = 0; leaf < kChunk; leaf++) {
        if (leaf < 1 << call.depth) value[leaf] += g * leaves[leaf * call.outputs + c];
      }
    }
    tree.template walk_chunk<true>(chunk, value, reach, dz, dweight);
  }

  if (grads.roots.data) static_cast<Real*>(grads.roots.data)[row_tree] = dweight;
  NF_UNROLL
  for (int h = 0; h < kLevels; h++) {
    if (grads.logits.data && h < call.depth) store(grads.logits, (row_tree + 1) * call.depth - 1 - h, dz[h]);
  }
}

// A thread keeps the gradients of one chunk and one batch of outputs, and takes every `parts`-th row.
template <class Real, int kLevels>
__global__ void __launch_bounds__(kThreads)
    leaf_gradient_kernel(Call call, Buffer grad, Mixture in, Buffer dleaves, int64_t parts) {
  int64_t all_trees = call.heads * call.trees;
  int64_t number = thread_number();
  int64_t first = take_digit(number, batches_of(call)) * kBatch;
  int chunk = int(take_digit(number, chunks_of(call)));
  int64_t t = take_digit(number, all_trees);
  int64_t part = number;
  if (part >= parts) return;
  int64_t head = t / call.trees;

  Real total[kBatch][kChunk] = {};
  for (int64_t row = part; row < call.rows; row += parts) {
    Real reach[kChunk];
    Tree<Real, kLevels>(call, in, row * all_trees + t).reach_of(chunk, reach);
    NF_UNROLL
    for (int c = 0; c < kBatch; c++) {
      if (first + c >= call.outputs) break;
      Real g = load<Real>(grad, (row * call.heads + head) * call.outputs + first + c);
      NF_UNROLL
      for (int leaf = 0; leaf < kChunk; leaf++) total[c][leaf] += reach[leaf] * g;
    }
  }

  int64_t at = (((part * all_trees + t) << call.depth) + chunk * kChunk) * call.outputs + first;
  Real share = Real(1) / Real(call.trees);
  NF_UNROLL
  for (int i = 0; i < kChunk * kBatch; i++) {
    int leaf = i / kBatch, c = i % kBatch;
    if (leaf < 1 << call.depth && first + c < call.outputs) {
      store(dleaves, at + leaf * call.outputs + c, total[c][leaf] * share);
    }
  }
}

// Calls body(Real(), levels), where levels::value is at least the depth.
template <class Body>
void with_tree(DType dtype, int depth, Body body) {
  with_real(dtype, [&](auto real) {
    if (depth <= kUsualDepth) return body(real, std::integral_constant<int, kUsualDepth>());
    body(real, std::integral_constant<int, kMaxDepth>());
  });
}

}  // namespace

void oblivious_forward(Mixture in, Buffer out, Call call, Scratch scratch, Stream stream) {
  int64_t threads = call.rows * batches_of(call) * call.heads;
  int64_t parts = parts_to_fill(threads, call.trees, stream);
  with_tree(in.logits.dtype, call.depth, [&](auto real, auto levels) {
    auto kernel = output_kernel<decltype(real), decltype(levels)::value>;
    sum_in_parts<decltype(real)>(
        out, call.rows * call.heads * call.outputs, parts, scratch, stream,
        [&](Buffer partial) { launch_threads(kernel, threads * parts, stream, call, in, partial, parts); });
  });
}

void oblivious_backward(Buffer grad, Mixture in, Mixture grads, Call call, Scratch scratch, Stream stream) {
  int64_t all_trees = call.heads * call.trees;
  with_tree(in.logits.dtype, call.depth, [&](auto real, auto levels) {
    using Real = decltype(real);
    constexpr int kLevels = decltype(levels)::value;
    if (grads.logits.data || grads.roots.data) {
      launch_threads(logit_gradient_kernel<Real, kLevels>, call.rows * all_trees, stream, call, grad, in, grads);
    }
    if (!grads.leaves.data) return;
    // Each of these threads writes 64 sums, and so counts as several.
    constexpr int kWeight = 4;
    auto kernel = leaf_gradient_kernel<Real, kLevels>;
    int64_t threads = batches_of(call) * chunks_of(call) * all_trees;
    int64_t parts = parts_to_fill(threads * kWeight, call.rows / kWeight, stream);
    sum_in_parts<Real>(
        grads.leaves, (all_trees << call.depth) * call.outputs, parts, scratch, stream,
        [&](Buffer partial) { launch_threads(kernel, threads * parts, stream, call, grad, in, partial, parts); });
  });
}

}  // namespace nf
