// Oblivious trees with few outputs, a tree in each lane, for any number of rows.
//
// A leaf's reach is the product of two factors: one from the last three levels, and one from those above. With the
// leaves as a matrix of `upper` by eight, an output is upper . leaves . lower, and the reach itself is never formed.
#include "cpu/pools.h"
#include "gate_math.h"
#include "interleave.h"
#include "panels.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

using rules::kFactoredBlockRows;
using rules::kLowerLevels;
using rules::kMostInterleaved;
constexpr int kLower = 1 << kLowerLevels;

// reach[leaf] = root * the gates on the way there
template <int kLevels>
NF_INLINE void spread(const Split<Vec>* gates, Vec root, Vec* reach) {
  if constexpr (kLevels == 0) {
    *reach = root;
  } else {
    spread<kLevels - 1>(gates + 1, root * gates->left, reach);
    spread<kLevels - 1>(gates + 1, root * gates->right, reach + (1 << (kLevels - 1)));
  }
}

// The reverse: returns the gradient of `root`, and adds to those of the levels' gates.
template <int kLevels>
NF_INLINE Vec gather(const Split<Vec>* gates, Vec root, const Vec* reach_grads, Vec* gate_grads) {
  if constexpr (kLevels == 0) {
    return *reach_grads;
  } else {
    const Vec* right_grads = reach_grads + (1 << (kLevels - 1));
    Vec left = gather<kLevels - 1>(gates + 1, root * gates->left, reach_grads, gate_grads + 1);
    Vec right = gather<kLevels - 1>(gates + 1, root * gates->right, right_grads, gate_grads + 1);
    *gate_grads += root * (left - right);
    return gates->left * left + gates->right * right;
  }
}

// One factor of the reach, unrolled for its number of levels.
struct Factor {
  void (*forward)(const Split<Vec>* gates, Vec root, Vec* reach);
  Vec (*backward)(const Split<Vec>* gates, Vec root, const Vec* reach_grads, Vec* logit_grads);
};

template <int kLevels>
void factor_forward(const Split<Vec>* gates, Vec root, Vec* reach) {
  spread<kLevels>(gates, root, reach);
}

template <int kLevels>
Vec factor_backward(const Split<Vec>* gates, Vec root, const Vec* reach_grads, Vec* logit_grads) {
  Vec gate_grads[kLevels + 1] = {};
  Vec root_grad = gather<kLevels>(gates, root, reach_grads, gate_grads);
  NF_UNROLL
  for (int level = 0; level < kLevels; level++) logit_grads[level] = gates[level].slope * gate_grads[level];
  return root_grad;
}

template <int kLevels = rules::kMostUpperLevels>
Factor factor_of(int levels) {
  if constexpr (kLevels > 0) {
    if (levels < kLevels) return factor_of<kLevels - 1>(levels);
  }
  return {factor_forward<kLevels>, factor_backward<kLevels>};
}

// Several at a time, so that their long chains overlap.
void apply_gates(Gate kind, const Vec* logits, int64_t count, Split<Vec>* gates) {
  constexpr int kTogether = 4;
  with_gate(kind, [=](auto gate) {
    int64_t at = 0;
    for (; at + kTogether <= count; at += kTogether) {
      Split<Vec> some[kTogether];
      NF_UNROLL
      for (int i = 0; i < kTogether; i++) some[i] = gate_of<gate.value>(logits[at + i]);
      NF_UNROLL
      for (int i = 0; i < kTogether; i++) gates[at + i] = {some[i].left, some[i].right, some[i].slope};
    }
    for (; at < count; at++) gates[at] = gate_of<gate.value>(logits[at]);
  });
}

Matrix lines_of(Vec* vectors) { return {reinterpret_cast<Real*>(vectors), kLanes}; }

// Up to kLanes trees, and a chunk of rows that passes through them a block at a time.
class Group {
 public:
  Group(const Task<Real>& task, Range trees, Range rows)
      : task_(task),
        forest_(task.forest),
        trees_(trees),
        rows_(rows),
        depth_(forest_.depth),
        outputs_(forest_.outputs),
        upper_(forest_.leaves() / kLower),
        size_(forest_.leaves() * outputs_),
        in_use_(trees.size()),
        logit_records_(depth_, trees.size()),
        output_records_(outputs_, trees.size()),
        upper_factor_(factor_of(depth_ - kLowerLevels)) {
    FactoredMemory memory(forest_, task.tiling.rows);
    Vec* pool = reinterpret_cast<Vec*>(task.scratch.pool);
    leaves_ = pool + memory.leaves;
    leaf_grads_ = pool + memory.leaf_grads;
    factors_ = pool + memory.factors;
    gates_ = reinterpret_cast<Split<Vec>*>(pool + memory.gates);
    output_ = pool + memory.output;
    means_ = pool + memory.means;
  }

  void forward() {
    read_leaves();
    if (!forest_.per_tree && trees_.begin == task_.trees.begin) clear(lines_of(means_).data, means_size() * kLanes);
    for_blocks([&](Range block) {
      for (int64_t row = block.begin; row < block.end; row++) {
        prefetch(row + kFactoredBlockRows, task_.values);
        mix(row, row - block.begin);
      }
    });
    if (!forest_.per_tree && trees_.end == task_.trees.end) {
      sum_lines(lines_of(means_), means_size(), kLanes, output_of(task_.values, rows_.begin), Write::kOverwrite);
    }
  }

  void backward() {
    const Tensors<Real>& grads = task_.grads;
    if (grads.reach_matters()) read_leaves();
    if (grads.leaves) clear(lines_of(leaf_grads_).data, size_ * kLanes);
    for_blocks([&](Range block) {
      for (int64_t row = block.begin; row < block.end; row++) {
        prefetch(row + kFactoredBlockRows, grads);
        read_output_grad(row, output_ + (row - block.begin) * outputs_);
        if (grads.reach_matters()) pull_back(row, row - block.begin);
      }
      if (!grads.leaves) return;
      upper_ > 1 && kRegisters > 2 * kLower ? add_leaf_grads<2>(block.size()) : add_leaf_grads<1>(block.size());
    });
    if (grads.leaves) write_leaf_grads();
  }

 private:
  // Calls body(block) once each of its rows has its gates and factors, in a slot of its own.
  template <class Body>
  NF_INLINE void for_blocks(Body body) {
    for (int64_t first = rows_.begin; first < rows_.end; first += kFactoredBlockRows) {
      Range block = rows_.take(first, kFactoredBlockRows);
      Vec logits[kFactoredBlockRows * kMostInterleaved];
      for (int64_t slot = 0; slot < block.size(); slot++) {
        logit_records_.read(logits_of(task_.values, first + slot), logits + slot * depth_);
      }
      apply_gates(forest_.gate, logits, block.size() * depth_, gates_);
      for (int64_t slot = 0; slot < block.size(); slot++) {
        upper_factor_.forward(upper_gates(slot), root(first + slot), upper_reach(slot));
        spread<kLowerLevels>(lower_gates(slot), splat(1), lower_reach(slot));
      }
      body(block);
    }
  }

  NF_INLINE void mix(int64_t row, int64_t slot) const {
    const int64_t outputs = outputs_;
    const Vec* upper = upper_reach(slot);
    const Vec* lower = lower_reach(slot);
    Vec* means = means_ + (row - rows_.begin) * outputs;
    Vec mixed[kMostInterleaved];
    for (int64_t c = 0; c < outputs; c++) {
      Vec sums[kLower] = {};
      const Vec* leaves = leaves_ + c * kLower;
      for (int64_t i = 0; i < upper_; i++, leaves += kLower * outputs) {
        NF_UNROLL
        for (int j = 0; j < kLower; j++) sums[j] += upper[i] * leaves[j];
      }
      mixed[c] = dot(sums, lower);
      if (!forest_.per_tree) means[c] += mixed[c];
    }
    if (forest_.per_tree) output_records_.write(mixed, output_of(task_.values, row));
  }

  NF_INLINE void pull_back(int64_t row, int64_t slot) const {
    const int64_t outputs = outputs_;
    const Vec* upper = upper_reach(slot);
    const Vec* lower = lower_reach(slot);
    const Vec* grad = output_ + slot * outputs;
    Vec upper_grads[1 << rules::kMostUpperLevels];
    Vec lower_grads[kLower] = {};
    const Vec* leaves = leaves_;
    for (int64_t i = 0; i < upper_; i++, leaves += kLower * outputs) {
      Vec reach_grads[kLower];
      NF_UNROLL
      for (int j = 0; j < kLower; j++) reach_grads[j] = grad[0] * leaves[j];
      for (int64_t c = 1; c < outputs; c++) {
        NF_UNROLL
        for (int j = 0; j < kLower; j++) reach_grads[j] += grad[c] * leaves[c * kLower + j];
      }
      NF_UNROLL
      for (int j = 0; j < kLower; j++) lower_grads[j] += upper[i] * reach_grads[j];
      upper_grads[i] = dot(reach_grads, lower);
    }
    Vec logit_grads[kMostInterleaved];
    Vec gate_grads[kLowerLevels] = {};
    const Split<Vec>* gates = lower_gates(slot);
    gather<kLowerLevels>(gates, splat(1), lower_grads, gate_grads);
    NF_UNROLL
    for (int k = 0; k < kLowerLevels; k++) logit_grads[depth_ - kLowerLevels + k] = gates[k].slope * gate_grads[k];
    Vec root_grad = upper_factor_.backward(upper_gates(slot), root(row), upper_grads, logit_grads);

    const Tensors<Real>& grads = task_.grads;
    if (grads.input) logit_records_.write(logit_grads, logits_of(grads, row));
    if (grads.tree_weights) in_use_.store(tree_weights_of(grads, row), Real(forest_.scale()) * root_grad);
  }

  template <int kUpper>
  void add_leaf_grads(int64_t slots) const {
    const int64_t outputs = outputs_;
    for (int64_t first = 0; first < upper_; first += kUpper) {
      for (int64_t c = 0; c < outputs; c++) {
        Vec sums[kUpper][kLower] = {};
        for (int64_t slot = 0; slot < slots; slot++) {
          NF_UNROLL
          for (int i = 0; i < kUpper; i++) {
            Vec factor = upper_reach(slot)[first + i] * output_[slot * outputs + c];
            NF_UNROLL
            for (int j = 0; j < kLower; j++) sums[i][j] += factor * lower_reach(slot)[j];
          }
        }
        NF_UNROLL
        for (int i = 0; i < kUpper; i++) {
          Vec* totals = leaf_grads_ + ((first + i) * outputs + c) * kLower;
          NF_UNROLL
          for (int j = 0; j < kLower; j++) totals[j] += sums[i][j];
        }
      }
    }
  }

  static NF_INLINE Vec dot(const Vec (&a)[kLower], const Vec* b) {
    Vec sums[] = {a[0] * b[0], a[1] * b[1]};
    NF_UNROLL
    for (int j = 2; j < kLower; j++) sums[j % 2] += a[j] * b[j];
    return sums[0] + sums[1];
  }

  // Calls body(a leaf value's place in its tensor, its place here). Here, those that share an upper factor and an
  // output lie side by side.
  template <class Body>
  NF_INLINE void for_leaf_values(Body body) const {
    const int64_t outputs = outputs_;
    for (int64_t first = 0; first < size_; first += kLower * outputs) {
      for (int64_t c = 0; c < outputs; c++) {
        NF_UNROLL
        for (int j = 0; j < kLower; j++) body(first + j * outputs + c, first + c * kLower + j);
      }
    }
  }

  Matrix leaves_of(const Tensors<Real>& of) const { return Matrix{of.leaves, size_}.from(trees_.begin); }

  // This and the next use each other's memory on the way.
  void read_leaves() const {
    if (trees_.size() < kLanes) clear(lines_of(leaf_grads_).data, size_ * kLanes);
    rows_to_tile(leaves_of(task_.values), lines_of(leaf_grads_), trees_.size(), size_);
    for_leaf_values([to = leaves_, from = leaf_grads_](int64_t there, int64_t here) { to[here] = from[there]; });
  }

  void write_leaf_grads() const {
    bool adds = task_.continues || rows_.begin > 0;
    if (adds) rows_to_tile(leaves_of(task_.grads), lines_of(leaves_), trees_.size(), size_);
    for_leaf_values([adds, to = leaves_, from = leaf_grads_](int64_t there, int64_t here) {
      to[there] = adds ? to[there] + from[here] : from[here];
    });
    tile_to_rows(lines_of(leaves_), leaves_of(task_.grads), trees_.size(), size_);
  }

  NF_INLINE void read_output_grad(int64_t row, Vec* to) const {
    const Real* grad = output_of(task_.grads, row);
    if (forest_.per_tree) return output_records_.read(grad, to);
    for (int64_t c = 0; c < outputs_; c++) to[c] = splat(grad[c]);
  }

  // Rows lie too far apart for the processor to guess. After the last comes the first, in the next group.
  NF_INLINE void prefetch(int64_t row, const Tensors<Real>& results) const {
    int64_t ahead = row < rows_.end ? 0 : kLanes;
    if (ahead) row -= rows_.size();
    logit_records_.prefetch(logits_of(task_.values, row) + ahead * depth_);
    if (&results == &task_.grads && results.input) logit_records_.prefetch(logits_of(results, row) + ahead * depth_);
    if (forest_.per_tree) output_records_.prefetch(output_of(results, row) + ahead * outputs_);
    if (task_.values.tree_weights) __builtin_prefetch(tree_weights_of(task_.values, row) + ahead);
  }

  NF_INLINE Vec root(int64_t row) const {
    Real scale = forest_.scale();
    return task_.values.tree_weights ? scale * in_use_.load(tree_weights_of(task_.values, row)) : splat(scale);
  }

  int64_t means_size() const { return rows_.size() * outputs_; }
  Split<Vec>* upper_gates(int64_t slot) const { return gates_ + slot * depth_; }
  Split<Vec>* lower_gates(int64_t slot) const { return upper_gates(slot + 1) - kLowerLevels; }
  Vec* lower_reach(int64_t slot) const { return factors_ + slot * (kLower + upper_); }
  Vec* upper_reach(int64_t slot) const { return lower_reach(slot) + kLower; }

  Real* logits_of(const Tensors<Real>& of, int64_t row) const {
    return of.input + (row * forest_.trees() + trees_.begin) * depth_;
  }
  Real* tree_weights_of(const Tensors<Real>& of, int64_t row) const {
    return of.tree_weights + row * forest_.trees() + trees_.begin;
  }
  Real* output_of(const Tensors<Real>& of, int64_t row) const {
    return of.output + (forest_.per_tree ? row * forest_.trees() + trees_.begin : row) * outputs_;
  }

  const Task<Real>& task_;
  const Forest forest_;
  const Range trees_;
  const Range rows_;
  const int depth_;
  const int64_t outputs_;
  const int64_t upper_;
  const int64_t size_;  // of a tree's leaves
  const FirstLanes in_use_;
  const Interleaver logit_records_;
  const Interleaver output_records_;
  const Factor upper_factor_;
  Vec* leaves_;
  Vec* leaf_grads_;
  Vec* factors_;
  Split<Vec>* gates_;
  Vec* output_;
  Vec* means_;
};

template <class Body>
void for_groups(const Task<Real>& task, Body body) {
  for (int64_t row = 0; row < task.rows; row += task.tiling.rows) {
    for (int64_t tree = task.trees.begin; tree < task.trees.end; tree += kLanes) {
      body(Group(task, task.trees.take(tree, kLanes), Range{0, task.rows}.take(row, task.tiling.rows)));
    }
  }
}

}  // namespace

void factored_forward(const Task<Real>& task) {
  for_groups(task, [](Group&& group) { group.forward(); });
}

void factored_backward(const Task<Real>& task) {
  for_groups(task, [](Group&& group) { group.backward(); });
}

}  // namespace nf::NF_VARIANT
