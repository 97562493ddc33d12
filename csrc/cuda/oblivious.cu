// The kernels of oblivious trees. A thread evaluates a row's gates for a tree once, and then takes a chunk at a time.
#include "cuda/oblivious_tree.cuh"
#include "cuda/partial_sums.cuh"

namespace nf {
namespace {

// ---- Leaves as [tree, chunk, output, 16], so that 16 multiply-adds take four loads ----

__host__ __device__ inline int chunks_of(const Call& call) { return divide_up(1 << call.depth, kChunk); }

template <class Real>
__global__ void __launch_bounds__(kThreads) pack_leaves_kernel(Call call, const Real* leaves, Real* packed) {
  int64_t chunk = thread_number();
  int leaf = int(take_digit(chunk, kChunk));
  int64_t output = take_digit(chunk, call.outputs);
  if (chunk >= call.heads * call.trees * chunks_of(call)) return;
  int filled = min(1 << call.depth, kChunk);
  packed[thread_number()] = leaf < filled ? leaves[(chunk * filled + leaf) * call.outputs + output] : Real(0);
}

template <class Real>
const Real* pack_leaves(const Call& call, Buffer leaves, Scratch& scratch, Stream stream) {
  int64_t count = call.heads * call.trees * chunks_of(call) * call.outputs * kChunk;
  Real* packed = scratch.take<Real>(count);
  launch_threads(pack_leaves_kernel<Real>, count, stream, call, leaves.as<const Real>(), packed);
  return packed;
}

// ---- The output and the logits' gradient: rows lie across lanes, which then read the same leaves ----

// Rows per thread. With one, the loads of leaves would take longer than the multiply-adds.
template <class D>
constexpr int kRows = std::is_same_v<typename D::Real, float> && D::kLevels <= 10 ? 2 : 1;

// A warp takes eight rows at a time of four neighbouring "columns" (trees, or parts of a forest), whose logits are then
// runs of memory. A block's warps take more rows of the same columns.
class Seating {
 public:
  static constexpr int kAbreast = 8;

  struct Seat {
    int64_t first_row, column;  // either may be past the end
    int across;                 // the column's place among its warp's
  };

  Seating(int64_t rows, int rows_per_thread, int64_t columns)
      : across_bits_(columns > 2 ? 2 : int(columns) - 1),
        band_rows_(kAbreast * rows_per_thread),
        bands_(divide_up<int64_t>(rows, band_rows_)),
        threads_(divide_up<int64_t>(columns, 1 << across_bits_) * bands_ * kAbreast << across_bits_) {}

  static int64_t columns_within(int64_t threads, int64_t rows, int rows_per_thread) {
    int64_t columns = threads / Seating(rows, rows_per_thread, 1).threads();
    return columns > 2 ? columns / 4 * 4 : columns;
  }

  int64_t threads() const { return threads_; }
  NF_INLINE int across() const { return 1 << across_bits_; }

  // The thread's rows are kAbreast apart.
  NF_INLINE Seat seat() const {
    int place = threadIdx.x / kAbreast & (across() - 1);
    int64_t number = thread_number() / kAbreast >> across_bits_;
    int64_t band = take_digit(number, bands_);
    return {band * band_rows_ + threadIdx.x % kAbreast, (number << across_bits_) + place, place};
  }

 private:
  int across_bits_, band_rows_;
  int64_t bands_, threads_;
};

// A row past the end repeats the last one, and is not stored.
NF_INLINE int64_t row_to_read(const Call& call, Seating::Seat seat, int r) {
  return min(seat.first_row + r * Seating::kAbreast, call.rows - 1);
}

template <class D>
NF_INLINE void open_trees(const Call& call, Mixture in, Seating::Seat seat, int64_t t, Tree<D>* trees) {
  TreeInputs<D> inputs[kRows<D>];
  NF_UNROLL
  for (int r = 0; r < kRows<D>; r++) {
    inputs[r].fetch(call, in, row_to_read(call, seat, r) * call.heads * call.trees + t);
  }
  NF_UNROLL
  for (int r = 0; r < kRows<D>; r++) trees[r].open(call, in, inputs[r]);
}

// Outputs per thread: as many as leave room for two blocks.
template <class D>
constexpr int kOutputBatch = D::kLevels > 6 && kRows<D> > 1 ? 6 : 12;

// A column is a head, a batch of outputs and a part, which takes every `parts`-th tree.
template <class D, class Real = typename D::Real>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<Real>)
    output_kernel(Call call, Seating seating, Parts forest, Mixture in, const Real* packed, Buffer out) {
  Seating::Seat seat = seating.seat();
  int64_t batch = seat.column;
  int64_t part = take_digit(batch, forest.parts);
  int64_t head = take_digit(batch, call.heads);
  int64_t first = batch * kOutputBatch<D>;
  if (first >= call.outputs || seat.first_row >= call.rows) return;
  int count = int(min(call.outputs - first, int64_t(kOutputBatch<D>)));

  Real total[kRows<D>][kOutputBatch<D>] = {};
  int64_t t = head * call.trees + part;
  for (int left = forest.steps_of(part); left > 0; left--, t += forest.parts) {
    Tree<D> trees[kRows<D>];
    Real low[kRows<D>][kChunk];
    open_trees(call, in, seat, t, trees);
    NF_UNROLL
    for (int r = 0; r < kRows<D>; r++) trees[r].template spread<kLowLevels, 0>(1, low[r]);

    const Real* leaves = packed + (t * chunks_of(call) * call.outputs + first) * kChunk;
    for (int chunk = 0; chunk < chunks_of(call); chunk++, leaves += call.outputs * kChunk) {
      Real reached[kRows<D>];
      NF_UNROLL
      for (int r = 0; r < kRows<D>; r++) reached[r] = trees[r].template reach_of<kLowLevels>(chunk);
      auto add_output = [&](int c, int kept) {
        Run<Real, kChunk> run = aligned_as<const Run<Real, kChunk>>(leaves + c * kChunk);
        NF_UNROLL
        for (int r = 0; r < kRows<D>; r++) {
          Real sum = 0;
          NF_UNROLL
          for (int leaf = 0; leaf < kChunk; leaf++) sum += low[r][leaf] * run.at[leaf];
          total[r][kept] += reached[r] * sum;
        }
      };
      // Two outputs between branches, so that their loads overlap. An odd one out is kept in the last total.
      if (count % 2) add_output(count - 1, kOutputBatch<D> - 1);
      NF_UNROLL
      for (int c = 0; c < kOutputBatch<D>; c += 2) {
        if (c + 2 > count) break;
        add_output(c, c);
        add_output(c + 1, c + 1);
      }
    }
  }

  Real share = Real(1) / Real(call.trees);
  with_pointer<Real>(out, [&](auto* data) {
    NF_UNROLL
    for (int r = 0; r < kRows<D>; r++) {
      int64_t row = seat.first_row + r * Seating::kAbreast;
      if (row >= call.rows) break;
      auto* to = data + ((part * call.rows + row) * call.heads + head) * call.outputs + first;
      NF_UNROLL
      for (int c = 0; c < kOutputBatch<D>; c++) {
        if (c < count - count % 2) to[c] = total[r][c] * share;
      }
      if (count % 2) to[count - 1] = total[r][kOutputBatch<D> - 1] * share;
    }
  });
}

// Shared memory for the logit gradients of a block's rows and trees, laid out as in the tensor. The lanes that share a
// row can then store neighbouring numbers at each step.
template <class D, class Real = typename D::Real>
class LevelTable {
 public:
  NF_INLINE LevelTable(const Call& call, const Seating& seating, Seating::Seat seat)
      : call_(call), across_(seating.across()), seat_(seat) {}

  NF_INLINE Real& at(int r, int height) const { return run(r)[(seat_.across + 1) * call_.depth - 1 - height]; }

  NF_INLINE void store(int r, int64_t row, Buffer dlogits) const {
    int64_t all_trees = call_.heads * call_.trees;
    int64_t first_tree = seat_.column - seat_.across;
    if (row >= call_.rows || first_tree >= all_trees) return;
    int length = int(min(all_trees - first_tree, int64_t(across_))) * call_.depth;
    with_pointer<Real>(dlogits, [&](auto* data) {
      auto* to = data + (row * all_trees + first_tree) * call_.depth;
      NF_UNROLL_TWICE
      for (int i = seat_.across; i < length; i += across_) to[i] = run(r)[i];
    });
  }

 private:
  NF_INLINE Real* run(int r) const {
    __shared__ Real table[kRows<D>][kThreads * D::kLevels];
    int abreast = threadIdx.x % Seating::kAbreast;
    int first_thread = threadIdx.x - seat_.across * Seating::kAbreast - abreast;
    return table[r] + first_thread * D::kLevels + abreast * across_ * call_.depth;
  }

  const Call& call_;
  int across_;
  Seating::Seat seat_;
};

// A column is a tree.
template <class D, class Real = typename D::Real>
__global__ void __launch_bounds__(kThreads, D::kLevels <= 6 ? kResidentBlocks<Real> : 1)
    logit_gradient_kernel(Call call, Seating seating, Buffer grad, Mixture in, const Real* packed, Mixture grads) {
  Seating::Seat seat = seating.seat();
  int64_t all_trees = call.heads * call.trees;
  int64_t t = min(seat.column, all_trees - 1);
  int64_t head = t / call.trees;
  Tree<D> trees[kRows<D>];
  typename Tree<D>::Gradient gradients[kRows<D>];
  open_trees(call, in, seat, t, trees);

  // The slopes wait in the table, to spare registers.
  LevelTable<D> table(call, seating, seat);
  auto for_each_level = [&](auto visit) {
    NF_UNROLL
    for (int i = 0; i < kRows<D> * D::kLevels; i++) {
      if (D::has_level(call, i % D::kLevels)) visit(i / D::kLevels, i % D::kLevels);
    }
  };
  for_each_level([&](int r, int h) { table.at(r, h) = trees[r].slope(h); });

  const Real* leaves = packed + t * chunks_of(call) * call.outputs * kChunk;
  int outputs = max(int(call.outputs), 1);  // shows the compiler that the loop runs
  for (int chunk = 0; chunk < chunks_of(call); chunk++) {
    Real value[kRows<D>][kChunk] = {};
    with_pointer<Real>(grad, [&](auto* data) {
      NF_UNROLL_TWICE
      for (int c = 0; c < outputs; c++, leaves += kChunk) {
        Run<Real, kChunk> run = aligned_as<const Run<Real, kChunk>>(leaves);
        NF_UNROLL
        for (int r = 0; r < kRows<D>; r++) {
          Real g = Real(data[(row_to_read(call, seat, r) * call.heads + head) * call.outputs + c]);
          NF_UNROLL
          for (int leaf = 0; leaf < kChunk; leaf++) value[r][leaf] += g * run.at[leaf];
        }
      }
    });
    NF_UNROLL
    for (int r = 0; r < kRows<D>; r++) trees[r].add_chunk(chunk, value[r], gradients[r]);
  }

  Real share = Real(1) / Real(call.trees);
  __syncwarp();  // or the compiler keeps the slopes in registers after all
  for_each_level([&](int r, int h) { table.at(r, h) *= gradients[r].gaps[h] * share; });
  __syncwarp();
  NF_UNROLL
  for (int r = 0; r < kRows<D>; r++) {
    int64_t row = seat.first_row + r * Seating::kAbreast;
    if (grads.roots.data && row < call.rows && seat.column < all_trees) {
      static_cast<Real*>(grads.roots.data)[row * all_trees + t] = gradients[r].weight * share;
    }
    if (grads.logits.data) table.store(r, row, grads.logits);
  }
}

// ---- The leaves' gradient: a thread keeps the sums of a "patch", which is a subtree and a batch of outputs ----

// As many sums as registers allow, since every patch of a tree evaluates its gates anew.
template <class D>
constexpr int kPatchSums = std::is_same_v<typename D::Real, float> ? 128 : 64 >> (D::kLevels > 10);
template <class D>
constexpr int kPatchLevels = std::min(D::kLevels, kPatchSums<D> < 64 ? 5 : 6);
template <class D>
constexpr int kPatchOutputs = kPatchSums<D> / (1 << kPatchLevels<D>);

// Sums are written as [output, leaf, patch], so that neighbouring threads write neighbouring numbers.
struct Patches {
  int levels, outputs;  // in a patch
  int64_t batches, count;

  Patches(const Call& call, int most_levels, int64_t most_outputs)
      : levels(std::min(call.depth, most_levels)),
        outputs(int(std::min(call.outputs, most_outputs))),
        batches(divide_up(call.outputs, most_outputs)),
        count((call.heads * call.trees << (call.depth - levels)) * batches) {}

  __host__ __device__ int64_t sums() const { return count * outputs << levels; }
};

// A thread takes every `parts`-th row. Few threads fit a multiprocessor, so each fetches a row ahead.
template <class D, class Real = typename D::Real>
__global__ void __launch_bounds__(kThreads)
    leaf_gradient_kernel(Call call, Patches patches, Parts rows, Buffer grad, Mixture in, Real* sums) {
  constexpr int kLevels = kPatchLevels<D>, kOutputs = kPatchOutputs<D>, kChunks = 1 << (kLevels - kLowLevels);
  int64_t part = thread_number();
  int64_t patch = take_digit(part, patches.count);
  if (part >= rows.parts) return;
  int64_t t = patch;
  int64_t first = take_digit(t, patches.batches) * kOutputs;
  int subtree = int(t & ((1 << (call.depth - patches.levels)) - 1));
  t >>= call.depth - patches.levels;
  int count = int(min(call.outputs - first, int64_t(kOutputs)));

  TreeInputs<D> inputs;
  Fetched<Real, kOutputs> given;
  int64_t row_tree = part * call.heads * call.trees + t;
  int64_t grad_at = (part * call.heads + t / call.trees) * call.outputs + first;
  auto fetch = [&] {
    inputs.fetch(call, in, row_tree);
    given.template fetch<1, 1>(grad, grad_at, count);
    row_tree += rows.parts * call.heads * call.trees;
    grad_at += rows.parts * call.heads * call.outputs;
  };

  Real total[kOutputs][kChunks][kChunk] = {};
  fetch();
  for (int left = rows.steps_of(part); left > 0; left--) {
    Tree<D> tree;
    Real g[kOutputs], low[kChunk], reached[kChunks];
    given.read(grad, g);
    tree.open(call, in, inputs);
    if (left > 1) fetch();
    tree.template spread<kLowLevels, 0>(1, low);
    tree.template spread<kLevels, kLowLevels>(tree.template reach_of<kLevels>(subtree), reached);
    NF_UNROLL
    for (int c = 0; c < kOutputs; c++) {
      if (c > 0 && c >= patches.outputs) break;
      NF_UNROLL
      for (int i = 0; i < kChunks * kChunk; i++)
        total[c][i / kChunk][i % kChunk] += reached[i / kChunk] * g[c] * low[i % kChunk];
    }
  }

  Real* to = sums + part * patches.sums() + patch;
  NF_UNROLL
  for (int c = 0; c < kOutputs; c++) {
    if (c >= patches.outputs) break;
    NF_UNROLL
    for (int leaf = 0; leaf < kChunks * kChunk; leaf++, to += patches.count) {
      if (leaf >= 1 << D::kFewestLevels && leaf >= 1 << patches.levels) break;
      *to = total[c][leaf / kChunk][leaf % kChunk];
    }
  }
}

// One thread per number of the gradient.
template <class Real>
__global__ void __launch_bounds__(kThreads)
    unpack_leaves_kernel(Call call, Patches patches, const Real* sums, Buffer dleaves) {
  int64_t subtree = thread_number();
  int64_t output = take_digit(subtree, call.outputs);
  int64_t leaf = subtree & ((1 << patches.levels) - 1);
  int64_t patch = (subtree >> patches.levels) * patches.batches + output / patches.outputs;
  if (patch >= patches.count) return;
  Real sum = sums[((output % patches.outputs << patches.levels) + leaf) * patches.count + patch];
  store(dleaves, thread_number(), sum / Real(call.trees));
}

template <class D, class Real = typename D::Real>
void find_leaf_gradient(Buffer grad, Mixture in, Buffer dleaves, Call call, Scratch& scratch, Stream stream) {
  Patches patches(call, kPatchLevels<D>, kPatchOutputs<D>);
  Parts rows(call.rows, parts_to_fill(1, patches.count, stream), 16);
  Real* sums = scratch.take<Real>(patches.sums());
  sum_in_parts<Real>({sums, kWideDType<Real>}, patches.sums(), rows.parts, scratch, stream, [&](Buffer partial) {
    launch_threads(leaf_gradient_kernel<D>, patches.count * rows.parts, stream, call, patches, rows, grad, in,
                   partial.as<Real>());
  });
  launch_threads(unpack_leaves_kernel<Real>, (call.heads * call.trees << call.depth) * call.outputs, stream, call,
                 patches, sums, dleaves);
}

}  // namespace

void oblivious_forward(Mixture in, Buffer out, Call call, Scratch scratch, Stream stream) {
  with_depths(in.logits.dtype, call.depth, [&](auto depths) {
    using D = decltype(depths);
    using Real = typename D::Real;
    const Real* packed = pack_leaves<Real>(call, in.leaves, scratch, stream);
    int64_t columns = call.heads * divide_up<int64_t>(call.outputs, kOutputBatch<D>);
    // One wave of blocks. A partial sum costs little beside a tree of several chunks.
    int64_t room =
        Seating::columns_within(multiprocessors(stream) * kResidentBlocks<Real> * kThreads, call.rows, kRows<D>);
    Parts forest(call.trees, room / columns, chunks_of(call) > 1 ? 1 : 4);
    Seating seating(call.rows, kRows<D>, columns * forest.parts);
    sum_in_parts<Real>(out, call.rows * call.heads * call.outputs, forest.parts, scratch, stream, [&](Buffer partial) {
      launch_threads(output_kernel<D>, seating.threads(), stream, call, seating, forest, in, packed, partial);
    });
  });
}

void oblivious_backward(Buffer grad, Mixture in, Mixture grads, Call call, Scratch scratch, Stream stream) {
  with_depths(in.logits.dtype, call.depth, [&](auto depths) {
    using D = decltype(depths);
    if (grads.logits.data || grads.roots.data) {
      auto packed = pack_leaves<typename D::Real>(call, in.leaves, scratch, stream);
      Seating seating(call.rows, kRows<D>, call.heads * call.trees);
      launch_threads(logit_gradient_kernel<D>, seating.threads(), stream, call, seating, grad, in, packed, grads);
    }
    if (grads.leaves.data) find_leaf_gradient<D>(grad, in, grads.leaves, call, scratch, stream);
  });
}

}  // namespace nf
