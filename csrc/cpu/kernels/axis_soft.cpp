// Soft axis-aligned trees, with a row in each lane.
//
// The splits are visited in their depth-first order, so a tile needs lines only for the levels, not for the nodes.
// A node's line, its slot, first holds its reach. In backward it later holds its share: that reach times what its
// subtree adds to the loss. A split is closed once both its children hold their shares.
#include "axis_leaves.h"
#include "gate_math.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

// A split's parameters, and its gate for finite values. It divides, as that unit would otherwise stand idle here.
struct Cut {
  Real threshold, sharpness;

  NF_INLINE Split<Vec> operator()(Vec values) const {
    const Vec odds = GateMath::odds(threshold - values, sharpness), left = Real(1) / (Real(1) + odds);
    return Split<Vec>{left, odds * left, Vec{}};
  }

  // The left gate has a floor, of 2^-100 in fp32, which a distance beyond this would lift into the sharpness's
  // gradient.
  template <class Values>
  NF_INLINE auto is_near(Values distance) const {
    return magnitude(distance * sharpness) < Real(0x1p64);
  }
};

// A split's gradients, from that of each row's logit, which is `factor` times its slope.
struct SplitGradients {
  Cut cut;
  Real factor;
  const Real* values;
  Real* x_grad;
  Vec slopes{}, moments{};

  template <bool kPlain>
  NF_INLINE void add(int64_t row, Vec slope) {
    const Vec distance = cut.threshold - load(values + row);
    slopes += slope;
    moments += slope * (kPlain ? distance : cut.is_near(distance) ? distance : Vec{});
    if (x_grad) store(x_grad + row, load(x_grad + row) - slope * (factor * cut.sharpness));
  }

  NF_INLINE void finish(const AxisTask<Real>& task, int64_t split) const {
    if (task.threshold_grad) task.threshold_grad[split] += total(slopes) * (factor * cut.sharpness);
    if (task.sharpness_grad) task.sharpness_grad[split] += total(moments) * factor;
  }
};

template <bool kBackward>
class SoftTile {
 public:
  SoftTile(const AxisTask<Real>& task, int64_t first_row)
      : task_(task),
        first_row_(first_row),
        rows_(smaller(task.tile_rows, task.sizes.rows - first_row)),
        for_vectors_{vectors_for(rows_) * kLanes},
        open_splits_(reinterpret_cast<Integer*>(task.scratch)),
        slots_{task.scratch + lines_for(task.sizes.depth) * task.tile_rows, task.tile_rows},
        gates_(slots_.from(2 * task.sizes.depth + 2)),
        out_(gates_.from(2 * task.sizes.depth)),
        x_(out_.from(task.sizes.outputs)),
        x_grad_(x_.from(task.sizes.features)),
        bounds_(x_grad_[task.sizes.features]),
        leaves_(task_, for_vectors_, out_, x_grad_.from(task.sizes.features + lines_for(task.sizes.features))) {}

  bool run() {
    const int64_t features = task_.sizes.features, outputs = task_.sizes.outputs;
    fill_tile(rows_of(task_.x, features), x_, rows_, for_vectors_.end, features);
    find_bounds(x_, features, for_vectors_.end, bounds_);
    if (kBackward) fill_tile(rows_of(task_.out, outputs), out_, rows_, for_vectors_.end, outputs);
    if (!kBackward) clear(out_.data, outputs * out_.stride);
    if (task_.x_grad) clear(x_grad_.data, features * x_grad_.stride);
    for (int64_t number = task_.first_tree; number < task_.end_tree; number++) {
      if (!walk(AxisTree(task_, number))) return false;
    }
    if (!kBackward) tile_to_rows(out_, rows_of(task_.out, outputs), rows_, outputs);
    if (task_.x_grad) tile_to_rows(x_grad_, rows_of(task_.x_grad, features), rows_, features);
    return true;
  }

 private:
  Matrix rows_of(Real* tensor, int64_t width) const { return {tensor + first_row_ * width, width}; }
  NF_INLINE Cut cut_of(int64_t number) const { return {task_.threshold[number], task_.sharpness[number]}; }
  // Then the split needs no masks.
  NF_INLINE bool all_near(const AxisSplit& split, Cut cut) const {
    return cut.is_near(bounds_[split.feature] + magnitude(cut.threshold));
  }
  NF_INLINE Matrix children_of(const AxisSplit& split) const { return slots_.from((split.slot | 1) + 1); }
  NF_INLINE Matrix gates_of(const AxisSplit& split) const { return gates_.from(split.slot & ~1); }

  // Calls body(row, its gate). A gate is a long chain of dependent steps, so several are worked out side by side.
  template <class GateOf, class Body>
  NF_INLINE void for_gates(const Real* values, GateOf gate_of, Body body) const {
    constexpr int kTogether = std::is_same_v<GateOf, Cut> ? kRegisters / 8 : 1;
    int64_t row = 0;
    for (const int64_t end = for_vectors_.end; kTogether > 1 && row + kTogether * kLanes <= end;
         row += kTogether * kLanes) {
      Split<Vec> gates[kTogether];
      NF_UNROLL
      for (int i = 0; i < kTogether; i++) gates[i] = gate_of(load(values + row + i * kLanes));
      NF_UNROLL
      for (int i = 0; i < kTogether; i++) body(row + i * kLanes, gates[i]);
    }
    for (; row < for_vectors_.end; row += kLanes) body(row, gate_of(load(values + row)));
  }

  bool walk(const AxisTree& tree) {
    leaves_.begin(tree);
    for_vectors_([root = slots_[0]](int64_t row) { store(root + row, splat(1)); });
    if (tree.first == tree.end) leaves_.visit(slots_[0]);
    int64_t open_levels = 0;
    auto close_down_to = [&](int64_t level) __attribute__((always_inline)) {
      while (open_levels > level) {
        const int64_t number = open_splits_[--open_levels];
        const AxisSplit& split = task_.splits[number];
        if (split.children[1] < 0 && !leaves_.visit(children_of(split)[1])) return false;
        if constexpr (kBackward) close(split, number);
      }
      return true;
    };
    for (int64_t number = tree.first; number < tree.end; number++) {
      const AxisSplit split = task_.splits[number];
      const int64_t level = split.slot >> 1;
      if (!can_read(task_, split) || !is_within(level, 0, smaller(open_levels + 1, task_.sizes.depth))) return false;
      if (!close_down_to(level)) return false;
      const Cut cut = cut_of(number);
      const bool is_soft = !is_hard(split, cut.threshold, cut.sharpness), is_plain = all_near(split, cut);
      if (is_soft & is_plain & ((split.children[0] & split.children[1]) < 0) & leaves_.can_take_pair()) {
        visit_twig(split, number);
        continue;
      }
      open_splits_[open_levels++] = number;
      open(split, cut, is_soft, is_plain);
      if (split.children[0] < 0 && !leaves_.visit(children_of(split)[0])) return false;
    }
    if (!close_down_to(0)) return false;
    leaves_.end();
    return true;
  }

  // Divides the split's reach between its children.
  NF_INLINE void open(const AxisSplit& split, Cut cut, bool is_soft, bool is_plain) const {
    const Real *values = x_[split.feature], *reach = slots_[split.slot];
    const Matrix children = children_of(split), gates = gates_of(split);
    auto divide = [&](auto gate_at) __attribute__((always_inline)) {
      for_gates(values, gate_at, [&](int64_t row, const Split<Vec>& gate) __attribute__((always_inline)) {
        const Vec arriving = load(reach + row);
        store(children[0] + row, arriving * gate.left);
        store(children[1] + row, arriving * gate.right);
        if constexpr (kBackward) {
          store(gates[0] + row, gate.left);
          store(gates[1] + row, gate.right);
        }
      });
    };
    auto either = [](IntVec is_left) {
      const Vec left = is_left ? splat(1) : splat(0);
      return Split<Vec>{left, Real(1) - left, {}};
    };
    if (!is_soft) {
      divide([&](Vec x) { return either(goes_left(task_, split, cut.threshold, x)); });
    } else if (is_plain) {
      divide(cut);
    } else {
      const Vec gap = splat(split.gap_left ? -kInfinity : kInfinity);
      divide([&](Vec x) __attribute__((always_inline)) {
        const Split<Vec> inner = cut(x), outer = either((x != x ? gap : x) < 0);
        return Split<Vec>{x - x == 0 ? inner.left : outer.left, x - x == 0 ? inner.right : outer.right, {}};
      });
    }
  }

  // A row that met the split as a hard one has a gate and a share of exactly zero, and so gives no gradient.
  NF_INLINE void close(const AxisSplit& split, int64_t number) const {
    const Cut cut = cut_of(number);
    const Matrix children = children_of(split), gates = gates_of(split);
    Real* share = slots_[split.slot];
    auto slope_at = [&](int64_t row) __attribute__((always_inline)) {
      const Vec left = load(children[0] + row), right = load(children[1] + row);
      store(share + row, left + right);
      return left * load(gates[1] + row) - right * load(gates[0] + row);
    };
    if (is_hard(split, cut.threshold, cut.sharpness)) return for_vectors_(slope_at);
    SplitGradients gradients = gradients_of(split, number, 1);
    if (all_near(split, cut)) {
      for_vectors_([&](int64_t row) __attribute__((always_inline)) { gradients.add<true>(row, slope_at(row)); });
    } else {
      for_vectors_([&](int64_t row) __attribute__((always_inline)) { gradients.add<false>(row, slope_at(row)); });
    }
    gradients.finish(task_, number);
  }

  NF_INLINE SplitGradients gradients_of(const AxisSplit& split, int64_t number, Real factor) const {
    return {cut_of(number), factor, x_[split.feature], task_.x_grad ? x_grad_[split.feature] : nullptr};
  }

  // A split between two leaves of one value, as up to half of all splits are, needs one pass and no further lines.
  NF_INLINE void visit_twig(const AxisSplit& split, int64_t number) {
    const Cut cut = cut_of(number);
    const int64_t leaf = leaves_.take_pair();
    const Real *values = x_[split.feature], left = task_.leaves[leaf], right = task_.leaves[leaf + 1];
    Real *slot = slots_[split.slot], *out = leaves_.only_line();
    if constexpr (kBackward) {
      Vec to_left{}, to_right{};
      SplitGradients gradients = gradients_of(split, number, left - right);
      for_gates(values, cut, [&](int64_t row, const Split<Vec>& gate) __attribute__((always_inline)) {
        const Vec arriving = load(slot + row) * load(out + row);
        const Vec leftwards = arriving * gate.left, rightwards = arriving * gate.right;
        to_left += leftwards;
        to_right += rightwards;
        store(slot + row, leftwards * left + rightwards * right);
        gradients.add<true>(row, leftwards * gate.right);
      });
      gradients.finish(task_, number);
      if (!task_.leaves_grad) return;
      task_.leaves_grad[leaf] += total(to_left);
      task_.leaves_grad[leaf + 1] += total(to_right);
    } else {
      for_gates(values, cut, [&](int64_t row, const Split<Vec>& gate) __attribute__((always_inline)) {
        store(out + row, load(out + row) + load(slot + row) * (gate.left * left + gate.right * right));
      });
    }
  }

  const AxisTask<Real> task_;
  const int64_t first_row_, rows_;
  const ForVectors for_vectors_;
  Integer* const open_splits_;  // by level
  const Matrix slots_, gates_, out_, x_, x_grad_;
  Real* const bounds_;
  AxisLeaves<kBackward> leaves_;
};

template <bool kBackward>
bool for_tiles(const AxisTask<Real>& task) {
  for (int64_t row = 0; row < task.sizes.rows; row += task.tile_rows) {
    if (!SoftTile<kBackward>(task, row).run()) return false;
  }
  return true;
}

}  // namespace

bool axis_soft_forward(const AxisTask<Real>& task) { return for_tiles<false>(task); }
bool axis_soft_backward(const AxisTask<Real>& task) { return for_tiles<true>(task); }

}  // namespace nf::NF_VARIANT
