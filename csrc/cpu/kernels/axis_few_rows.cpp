// The output of soft axis-aligned trees for a few rows, one at a time, with a split in each lane.
#include "axis_splits.h"
#include "gate_math.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

bool add_tree(const AxisTask<Real>& task, const AxisTree& tree, const Real* x, Real* out) {
  const int64_t count = tree.end - tree.first, width = task.sizes.width, padded = vectors_for(count) * kLanes;
  const AxisSplit* splits = task.splits + tree.first;
  const Real *threshold = task.threshold + tree.first, *sharpness = task.sharpness + tree.first;
  Real *left = task.scratch, *right = left + padded;
  Real* reach = right + padded + count + 1;  // of split i at i, and of leaf i at ~i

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

  reach[0] = reach[-1] = 1;  // the root is one or the other
  for (int64_t i = 0; i < count; i++) {
    const Real arriving = reach[i];
    NF_UNROLL
    for (int side = 0; side < 2; side++) {
      const int64_t child = splits[i].children[side], is_leaf = child >> 63;
      const int64_t place = child - tree.first + (is_leaf & (tree.first + tree.first_leaf));
      if (!is_within(place, ~count, count)) return false;
      reach[place] = arriving * (side ? right : left)[i];
    }
  }

  const Real* leaves = task.leaves + tree.first_leaf * width;
  for (int64_t column = 0; column < width; column += kLanes) {
    const FirstLanes lanes(smaller(kLanes, width - column));
    Vec sum{};
    for (int64_t leaf = 0; leaf <= count; leaf++) sum += reach[~leaf] * lanes.load(leaves + leaf * width + column);
    lanes.store(out + tree.column + column, lanes.load(out + tree.column + column) + sum);
  }
  return true;
}

}  // namespace

bool axis_few_rows(const AxisTask<Real>& task) {
  const AxisSizes& sizes = task.sizes;
  clear(task.out, sizes.rows * sizes.outputs);
  for (int64_t number = task.first_tree; number < task.end_tree; number++) {
    const AxisTree tree(task, number);
    for (int64_t row = 0; row < sizes.rows; row++) {
      if (!add_tree(task, tree, task.x + row * sizes.features, task.out + row * sizes.outputs)) return false;
    }
  }
  return true;
}

}  // namespace nf::NF_VARIANT
