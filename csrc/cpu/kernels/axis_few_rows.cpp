// The output of soft axis-aligned trees for a few rows, one at a time, with a split in each lane.
#include "axis_splits.h"
#include "cpu/grove.h"
#include "gate_math.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

// Trees that follow one another and add to the same columns. As one, small trees fill the lanes and share each loop.
struct Grove : AxisTree {
  int64_t first_tree, end_tree;

  Grove(const AxisTask<Real>& task, int64_t tree) : AxisTree(task, tree), first_tree(tree), end_tree(tree + 1) {
    for (; end_tree < task.end_tree; end_tree++) {
      const AxisTree next(task, end_tree);
      if (next.column != column || next.end_leaf - first_leaf > kGroveLeaves) break;
      end = next.end, end_leaf = next.end_leaf;
    }
  }
};

bool find_gates(const AxisTask<Real>& task, const Grove& grove, const Real* x, Real* left, Real* right) {
  const int64_t count = grove.end - grove.first;
  const AxisSplit* splits = task.splits + grove.first;
  const Real *threshold = task.threshold + grove.first, *sharpness = task.sharpness + grove.first;
  for (int64_t i = 0; i < count; i++) {
    if (!can_read(task, splits[i])) return false;
    left[i] = x[splits[i].feature];
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t used = smaller(kLanes, count - i);
    const FirstLanes lanes(used);
    const Vec values = lanes.load(left + i), logits = lanes.load(sharpness + i) * (lanes.load(threshold + i) - values);
    const Split<Vec> gate = gate_of<Gate::kSigmoid>(logits);
    store(left + i, gate.left);
    store(right + i, gate.right);
    if (!task.sizes.words && total(logits * Real(0)) == 0) continue;
    for (int64_t lane = 0, at = i; lane < used; lane++, at++) {
      if (!is_hard(splits[at], threshold[at], sharpness[at]) && values[lane] - values[lane] == 0) continue;
      left[at] = goes_left(task, splits[at], threshold[at], values[lane]);
      right[at] = 1 - left[at];
    }
  }
  return true;
}

// `reach` gets that of the grove's split i at i, and of its leaf i at ~i.
bool find_reach(const AxisTask<Real>& task, const Grove& grove, const Real* left, const Real* right, Real* reach) {
  const int64_t count = grove.end - grove.first, leaves = grove.end_leaf - grove.first_leaf;
  const int64_t first = grove.first, leaf_shift = grove.first + grove.first_leaf;
  const AxisSplit* splits = task.splits + first;
  for (int64_t number = grove.first_tree; number < grove.end_tree; number++) {
    const AxisTree tree(task, number);
    reach[tree.first - first] = reach[~(tree.first_leaf - grove.first_leaf)] = 1;  // the root is one or the other
  }
  for (int64_t i = 0; i < count; i++) {
    const Real arriving = reach[i];
    NF_UNROLL
    for (int side = 0; side < 2; side++) {
      const int64_t child = splits[i].children[side], place = child - first + (child >> 63 & leaf_shift);
      if (!is_within(place, -leaves, count)) return false;
      reach[place] = arriving * (side ? right : left)[i];
    }
  }
  return true;
}

struct Reversed {
  static constexpr int of(int lane) { return kLanes - 1 - lane; }
};

void add_leaves(const Real* leaves, int64_t count, int64_t width, const Real* reach, Real* out) {
  int64_t first = 0;
  if (width == 1) {
    Vec sum{};
    for (; first + kLanes <= count; first += kLanes) {
      sum += pick_lanes<Reversed>(load(reach - first - kLanes), Vec{}, kAllLanes) * load(leaves + first);
    }
    *out += total(sum);
  }
  for (int64_t column = 0; column < width; column += kLanes) {
    const FirstLanes lanes(smaller(kLanes, width - column));
    auto term = [&](int64_t leaf) { return reach[~leaf] * lanes.load(leaves + leaf * width + column); };
    Vec sum{};
    int64_t leaf = first;
    for (; leaf + 4 <= count; leaf += 4) sum += term(leaf) + term(leaf + 1) + term(leaf + 2) + term(leaf + 3);
    for (; leaf < count; leaf++) sum += term(leaf);
    lanes.store(out + column, lanes.load(out + column) + sum);
  }
}

}  // namespace

bool axis_few_rows(const AxisTask<Real>& task) {
  const AxisSizes& sizes = task.sizes;
  clear(task.out, sizes.rows * sizes.outputs);
  for (int64_t number = task.first_tree; number < task.end_tree;) {
    const Grove grove(task, number);
    const int64_t padded = vectors_for(grove.end - grove.first) * kLanes, leaves = grove.end_leaf - grove.first_leaf;
    Real *left = task.scratch, *right = left + padded, *reach = right + padded + leaves;
    for (int64_t row = 0; row < sizes.rows; row++) {
      if (!find_gates(task, grove, task.x + row * sizes.features, left, right)) return false;
      if (!find_reach(task, grove, left, right, reach)) return false;
      Real* out = task.out + row * sizes.outputs + grove.column;
      add_leaves(task.leaves + grove.first_leaf * sizes.width, leaves, sizes.width, reach, out);
    }
    number = grove.end_tree;
  }
  return true;
}

}  // namespace nf::NF_VARIANT
