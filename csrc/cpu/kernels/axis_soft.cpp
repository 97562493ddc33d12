// Soft axis-aligned trees, with a row in each lane.
//
// The splits are visited in their depth-first order, so a tile needs lines only for the levels, not for the nodes.
// A node's line, its slot, first holds its reach. In backward it later holds its share: that reach times what its
// subtree adds to the loss. A split is closed once both its children hold their shares.
#include "axis_splits.h"
#include "gate_math.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

class SoftTile {
 public:
  SoftTile(const AxisTask<Real>& task, int64_t first_row)
      : task_(task),
        first_row_(first_row),
        rows_(smaller(task.tile_rows, task.sizes.rows - first_row)),
        padded_(vectors_for(rows_) * kLanes),
        open_splits_(reinterpret_cast<Integer*>(task.scratch)),
        slots_{task.scratch + lines_for(task.sizes.depth) * task.tile_rows, task.tile_rows},
        gates_(slots_.from(2 * task.sizes.depth + 2)),
        tree_out_(gates_.from(2 * task.sizes.depth)),
        out_(tree_out_.from(task.sizes.width)),
        x_(out_.from(task.sizes.outputs)),
        x_grad_(x_.from(task.sizes.features)),
        is_finite_(x_grad_[task.sizes.features]) {
    fill_tile(rows_of(task.x, task.sizes.features), x_, rows_, padded_, task.sizes.features);
    find_finite(x_, task.sizes.features, padded_, is_finite_);
  }

  bool forward() {
    clear(out_.data, task_.sizes.outputs * out_.stride);
    for (int64_t number = task_.first_tree; number < task_.end_tree; number++) {
      const AxisTree tree(task_, number);
      // A tree is summed apart, so that rounding grows with the trees and not with all their leaves.
      clear(tree_out_.data, task_.sizes.width * tree_out_.stride);
      if (!walk<false>(tree)) return false;
      for (int64_t i = 0; i < task_.sizes.width; i++) add(out_[tree.column + i], out_[tree.column + i], tree_out_[i]);
    }
    tile_to_rows(out_, rows_of(task_.out, task_.sizes.outputs), rows_, task_.sizes.outputs);
    return true;
  }

  bool backward() {
    fill_tile(rows_of(task_.out, task_.sizes.outputs), out_, rows_, padded_, task_.sizes.outputs);
    if (task_.x_grad) clear(x_grad_.data, task_.sizes.features * x_grad_.stride);
    for (int64_t number = task_.first_tree; number < task_.end_tree; number++) {
      if (!walk<true>(AxisTree(task_, number))) return false;
    }
    if (task_.x_grad) tile_to_rows(x_grad_, rows_of(task_.x_grad, task_.sizes.features), rows_, task_.sizes.features);
    return true;
  }

 private:
  Matrix rows_of(Real* tensor, int64_t width) const { return {tensor + first_row_ * width, width}; }

  template <class Body>
  NF_INLINE void for_vectors(Body body) const {
    for (int64_t row = 0, end = padded_; row < end; row += kLanes) body(row);
  }

  NF_INLINE void add(Real* sum, const Real* a, const Real* b) const {
    for_vectors([&](int64_t row) { store(sum + row, load(a + row) + load(b + row)); });
  }

  template <bool kBackward>
  bool walk(const AxisTree& tree) {
    for_vectors([root = slots_[0]](int64_t row) { store(root + row, splat(1)); });
    if (tree.first == tree.end) visit_leaf<kBackward>(tree, tree.first_leaf, slots_[0]);
    int64_t open_levels = 0;
    for (int64_t number = tree.first; number < tree.end; number++) {
      const AxisSplit split = task_.splits[number];
      const int64_t level = split.slot >> 1;
      if (!can_read(task_, split) || !is_within(level, 0, smaller(open_levels + 1, task_.sizes.depth))) return false;
      if constexpr (kBackward) {
        while (open_levels > level) close(open_splits_[--open_levels]);
        open_splits_[level] = number;
      }
      open_levels = level + 1;
      open<kBackward>(split, number);
      for (int side = 0; side < 2; side++) {
        if (split.children[side] >= 0) continue;
        if (!tree.has_leaf(split.children[side])) return false;
        visit_leaf<kBackward>(tree, ~split.children[side], slots_[2 * open_levels + side]);
      }
    }
    while (kBackward && open_levels > 0) close(open_splits_[--open_levels]);
    return true;
  }

  // Divides the split's reach between its children.
  template <bool kKeepsGates>
  NF_INLINE void open(const AxisSplit& split, int64_t number) const {
    const Real threshold = task_.threshold[number], sharpness = task_.sharpness[number];
    const Real *values = x_[split.feature], *reach = slots_[split.slot];
    const Matrix children = slots_.from((split.slot | 1) + 1), gates = gates_.from(split.slot & ~1);
    auto divide = [&](auto gate_at) __attribute__((always_inline)) {
      for_vectors([&](int64_t row) __attribute__((always_inline)) {
        const Split<Vec> gate = gate_at(load(values + row));
        const Vec arriving = load(reach + row);
        store(children[0] + row, arriving * gate.left);
        store(children[1] + row, arriving * gate.right);
        if constexpr (kKeepsGates) {
          store(gates[0] + row, gate.left);
          store(gates[1] + row, gate.right);
        }
      });
    };
    auto either = [](IntVec is_left) {
      const Vec left = is_left ? splat(1) : splat(0);
      return Split<Vec>{left, Real(1) - left, {}};
    };
    auto soft = [&](Vec x)
                    __attribute__((always_inline)) { return gate_of<Gate::kSigmoid>(sharpness * (threshold - x)); };
    if (is_hard(split, threshold, sharpness)) {
      divide([&](Vec x) { return either(goes_left(task_, split, threshold, x)); });
    } else if (is_finite_[split.feature]) {
      divide(soft);
    } else {
      const Vec gap = splat(split.gap_left ? -kInfinity : kInfinity);
      divide([&](Vec x) __attribute__((always_inline)) {
        const Split<Vec> inner = soft(x), outer = either((x != x ? gap : x) < 0);
        return Split<Vec>{x - x == 0 ? inner.left : outer.left, x - x == 0 ? inner.right : outer.right, {}};
      });
    }
  }

  template <bool kBackward>
  NF_INLINE void visit_leaf(const AxisTree& tree, int64_t leaf, Real* reach) const {
    const int64_t width = task_.sizes.width;
    const Real* values = task_.leaves + leaf * width;
    if constexpr (kBackward) {
      width == 1 ? turn_to_share(out_[tree.column], leaf, reach) : turn_to_share(out_.from(tree.column), leaf, reach);
    } else {
      for (int64_t i = 0; i < width; i++) {
        for_vectors([sum = tree_out_[i], value = values[i], reach](int64_t row) {
          store(sum + row, load(sum + row) + load(reach + row) * value);
        });
      }
    }
  }

  // For leaves of one value.
  NF_INLINE void turn_to_share(const Real* grad, int64_t leaf, Real* reach) const {
    const Real value = task_.leaves[leaf];
    Vec sum{};
    for_vectors([&](int64_t row) {
      const Vec term = load(reach + row) * load(grad + row);
      sum += term;
      store(reach + row, term * value);
    });
    if (task_.leaves_grad) task_.leaves_grad[leaf] += total(sum);
  }

  void turn_to_share(Matrix grad, int64_t leaf, Real* reach) const {
    const int64_t width = task_.sizes.width;
    const Real* values = task_.leaves + leaf * width;
    Real* share = tree_out_[0];
    for (int64_t first = 0; first < width; first += kSummed) {
      const int64_t count = smaller(kSummed, width - first);
      Vec sums[kSummed] = {};
      for_vectors([&](int64_t row) __attribute__((always_inline)) {
        const Vec arriving = load(reach + row);
        Vec worth = first ? load(share + row) : Vec{};
        NF_UNROLL
        for (int i = 0; i < kSummed; i++) {
          if (i >= count) break;
          const Vec slope = load(grad[first + i] + row);
          sums[i] += arriving * slope;
          worth += slope * values[first + i];
        }
        first + count == width ? store(reach + row, arriving * worth) : store(share + row, worth);
      });
      const Vec totals = sum_lanes(sums);
      for (int i = 0; task_.leaves_grad && i < count; i++) task_.leaves_grad[leaf * width + first + i] += totals[i];
    }
  }

  // A row that met the split as a hard one has a gate and a share of exactly zero, and so gives no gradient.
  NF_INLINE void close(int64_t number) const {
    const AxisSplit split = task_.splits[number];
    const Real threshold = task_.threshold[number], sharpness = task_.sharpness[number];
    const Matrix children = slots_.from((split.slot | 1) + 1), gates = gates_.from(split.slot & ~1);
    Real *share = slots_[split.slot], *x_grad = task_.x_grad ? x_grad_[split.feature] : nullptr;
    if (is_hard(split, threshold, sharpness)) return add(share, children[0], children[1]);
    const Real* values = x_[split.feature];
    Vec by_logit{}, by_sharpness{};
    for_vectors([&](int64_t row) __attribute__((always_inline)) {
      const Vec left = load(children[0] + row), right = load(children[1] + row);
      const Vec slope = left * load(gates[1] + row) - right * load(gates[0] + row);
      const Vec distance = threshold - load(values + row);
      store(share + row, left + right);
      by_logit += slope;
      by_sharpness += slope * (distance - distance == 0 ? distance : Vec{});
      if (x_grad) store(x_grad + row, load(x_grad + row) - slope * sharpness);
    });
    if (task_.threshold_grad) task_.threshold_grad[number] += total(by_logit) * sharpness;
    if (task_.sharpness_grad) task_.sharpness_grad[number] += total(by_sharpness);
  }

  const AxisTask<Real> task_;
  const int64_t first_row_, rows_, padded_;
  Integer* const open_splits_;  // by level
  const Matrix slots_, gates_, tree_out_, out_, x_, x_grad_;
  Real* const is_finite_;
};

bool for_tiles(const AxisTask<Real>& task, bool (SoftTile::*pass)()) {
  for (int64_t row = 0; row < task.sizes.rows; row += task.tile_rows) {
    if (!(SoftTile(task, row).*pass)()) return false;
  }
  return true;
}

}  // namespace

bool axis_soft_forward(const AxisTask<Real>& task) { return for_tiles(task, &SoftTile::forward); }
bool axis_soft_backward(const AxisTask<Real>& task) { return for_tiles(task, &SoftTile::backward); }

}  // namespace nf::NF_VARIANT
