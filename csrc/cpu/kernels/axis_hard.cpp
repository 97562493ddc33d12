// Hard axis-aligned trees: finds each row's leaf, and moves values between that leaf and the row's output.
#include "axis_splits.h"
#include "cpu/rules.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

constexpr int kSweptVectors = kRegisters / 4;
constexpr int kSweptRows = kSweptVectors * kLanes;
static_assert(kAxisRows % kSweptRows == 0);
typedef Integer UnalignedIntVec __attribute__((vector_size(kVectorBytes), aligned(sizeof(Integer))));

class HardTile {
 public:
  HardTile(const AxisTask<Real>& task, int64_t first_row, int64_t rows)
      : task_(task),
        x_{task.x + first_row * task.sizes.features, task.sizes.features},
        rows_(rows),
        nodes_(reinterpret_cast<Integer*>(task.scratch)),
        walking_(nodes_ + task.tile_rows),
        decided_(task.scratch + 2 * task.tile_rows),
        columns_{task.scratch + 3 * task.tile_rows, task.tile_rows + kWidestLanes},
        bounds_(columns_[task.sizes.features]) {}

  // Each row's leaf as a child, or null if the tree is malformed.
  const Integer* find_leaves(const AxisTree& tree) {
    const int64_t splits = tree.end - tree.first;
    // A sweep costs the same however few of its lanes hold rows, and first transposes every feature.
    const bool sweeps = splits > 0 &&
                        splits * kSweptRows <= rules::kSweptSplitsPerLane * kLanes * smaller(rows_, kSweptRows) &&
                        task_.sizes.features <= rules::kSweptSplitsPerLane * (task_.end_tree - task_.first_tree);
    return (sweeps ? sweep(tree) : follow_paths(tree)) ? nodes_ : nullptr;
  }

 private:
  // Visits every split in order, and moves on the rows that stand at it. They stay in registers throughout.
  bool sweep(const AxisTree& tree) {
    if (!is_transposed_) {
      const int64_t padded = round_up(rows_, kSweptRows);
      fill_tile(x_, columns_, rows_, padded, task_.sizes.features);
      find_bounds(columns_, task_.sizes.features, padded, bounds_);
      is_transposed_ = true;
    }
    for (int64_t row = 0; row < rows_; row += kSweptRows) {
      IntVec at[kSweptVectors];
      NF_UNROLL
      for (int i = 0; i < kSweptVectors; i++) at[i] = IntVec{} + Integer(tree.first);
      for (int64_t number = tree.first; number < tree.end; number++) {
        const AxisSplit split = task_.splits[number];
        if (!can_read(task_, split)) return false;
        const Real* values = columns_[split.feature] + row;
        Real threshold = task_.threshold[number];
        const bool is_finite = bounds_[split.feature] < kInfinity;
        if (__builtin_expect((split.categories >= 0) | ((split.gap_left != 0) & !is_finite), 0)) {
          for (int i = 0; i < kSweptRows; i += kLanes) {
            store(decided_ + i, goes_left(task_, split, threshold, load(values + i)) ? splat(0) : splat(1));
          }
          values = decided_;
          threshold = 0;
        }
        const IntVec left = IntVec{} + split.children[0], right = IntVec{} + split.children[1];
        NF_UNROLL
        for (int i = 0; i < kSweptVectors; i++) {
          const IntVec child = load(values + i * kLanes) <= threshold ? left : right;
          at[i] = at[i] == Integer(number) ? child : at[i];
        }
      }
      NF_UNROLL
      for (int i = 0; i < kSweptVectors; i++) *reinterpret_cast<UnalignedIntVec*>(nodes_ + row + i * kLanes) = at[i];
    }
    return true;
  }

  // Takes one step for each row that is still at a split, so that their waits for memory overlap.
  bool follow_paths(const AxisTree& tree) {
    const bool is_leaf = tree.first == tree.end;
    for (int64_t row = 0; row < rows_; row++) {
      nodes_[row] = is_leaf ? ~tree.first_leaf : tree.first;
      walking_[row] = row;
    }
    for (int64_t count = is_leaf ? 0 : rows_; count > 0;) {
      int64_t remaining = 0;
      for (int64_t i = 0; i < count; i++) {
        const Integer row = walking_[i], number = nodes_[row];
        const AxisSplit& split = task_.splits[number];
        if (!can_read(task_, split)) return false;
        const int32_t child = split.children[!goes_left(task_, split, task_.threshold[number], x_[row][split.feature])];
        if (child >= tree.end || uint32_t(child) <= uint32_t(number)) return false;
        nodes_[row] = child;
        walking_[remaining] = row;
        remaining += child >= 0;
      }
      count = remaining;
    }
    return true;
  }

  const AxisTask<Real> task_;
  const Matrix x_;
  const int64_t rows_;
  Integer* const nodes_;
  Integer* const walking_;
  Real* const decided_;
  const Matrix columns_;  // an odd stride spreads the lines over the cache
  Real* const bounds_;
  bool is_transposed_ = false;
};

// Calls move(a place in the output, a place in the leaves) for every value of every row's leaves.
template <class Move>
NF_INLINE bool for_reached_values(const AxisTask<Real>& task, Move move) {
  const int64_t width = task.sizes.width, outputs = task.sizes.outputs;
  for (int64_t first_row = 0; first_row < task.sizes.rows; first_row += task.tile_rows) {
    const int64_t rows = smaller(task.tile_rows, task.sizes.rows - first_row);
    HardTile tile(task, first_row, rows);
    for (int64_t number = task.first_tree; number < task.end_tree; number++) {
      const AxisTree tree(task, number);
      const Integer* nodes = tile.find_leaves(tree);
      if (!nodes) return false;
      auto visit = [&](int64_t values) __attribute__((always_inline)) {
        for (int64_t row = 0, place = first_row * outputs + tree.column; row < rows; row++, place += outputs) {
          if (!tree.has_leaf(nodes[row])) return false;
          for (int64_t i = 0; i < values; i++) move(place + i, ~nodes[row] * values + i);
        }
        return true;
      };
      if (!(width == 1 ? visit(1) : visit(width))) return false;
    }
  }
  return true;
}

}  // namespace

bool axis_hard_forward(const AxisTask<Real>& task) {
  clear(task.out, task.sizes.rows * task.sizes.outputs);
  return for_reached_values(
      task, [out = task.out, leaves = task.leaves](int64_t place, int64_t leaf) { out[place] += leaves[leaf]; });
}

bool axis_hard_backward(const AxisTask<Real>& task) {
  if (task.x_grad) clear(task.x_grad, task.sizes.rows * task.sizes.features);
  return !task.leaves_grad || for_reached_values(task, [grad = task.out, sums = task.leaves_grad](
                                                           int64_t place, int64_t leaf) { sums[leaf] += grad[place]; });
}

}  // namespace nf::NF_VARIANT
