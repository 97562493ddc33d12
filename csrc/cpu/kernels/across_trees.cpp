// Both passes for a few rows, with a tree in each lane. The parameters are transposed as they are read, which
// costs less than walking with most lanes empty. The walk sees one tree, and a vector of "rows" per real row.
#include "cpu/rules.h"
#include "lanewise.h"
#include "panels.h"
#include "passes.h"
#include "walk.h"

namespace nf::NF_VARIANT {
namespace {

// The columns of a tensor with rows that a step uses: `width` for each of its trees, or shared by them all.
struct Columns {
  Matrix rows;
  int64_t width;
  bool shared;
};

// Up to kLanes trees of one head.
class Step {
 public:
  Step(const Task<Real>& task, Range trees)
      : task_(task),
        forest_(task.forest),
        trees_(trees),
        x_(tile(task.scratch.input)),
        output_(tile(task.scratch.output)),
        ones_{ones_line_, 0},
        walk_{forest_.gate,
              forest_.depth,
              forest_.splits == Splits::kOblivious,
              1,
              task.rows * kLanes,
              Real(forest_.scale()),
              tile(task.scratch.logits),
              tile(task.scratch.logits),
              tile(task.scratch.leaves),
              tile(task.values.tree_weights ? task.scratch.tree_weights : nullptr)} {
    for (int64_t row = 0; row < task.rows; row++) store(ones_line_ + row * kLanes, splat(1));
  }

  void forward() {
    prepare();
    walk_forward(walk_);
    if (forest_.mixes) combine_lanes(leaves(task_.values), walk_.leaves, output_, task_.rows);
    write(forest_.mixes ? output_ : walk_.leaves, output(task_.values));
  }

  void backward() {
    const Tensors<Real>& grads = task_.grads;
    prepare();
    read(output(grads), forest_.mixes ? output_ : walk_.leaves);
    if (grads.reach_matters()) {
      if (forest_.mixes) project_lanes(leaves(task_.values), output_, walk_.leaves, task_.rows, Write::kOverwrite);
      walk_backward(walk_);
    } else {
      walk_forward(walk_);
    }
    if (grads.leaves) correlate_lanes(walk_.leaves, output_, leaves(grads), task_.rows);
    if (grads.tree_weights) write(walk_.tree_weights, tree_weights(grads));
    if (grads.bias) correlate_lanes(walk_.logit_grads, ones_, bias(grads), task_.rows);
    if (grads.weight) correlate_lanes(walk_.logit_grads, x_, weight(grads), task_.rows);
    if (grads.input) {
      Matrix x_grad = tile(task_.scratch.input_grad);
      if (forest_.affine()) combine_lanes(weight(task_.values), walk_.logit_grads, x_grad, task_.rows);
      write(forest_.affine() ? x_grad : walk_.logit_grads, input(grads));
    }
  }

 private:
  void prepare() {
    const Tensors<Real>& values = task_.values;
    read(input(values), forest_.affine() ? x_ : walk_.logits);
    if (forest_.affine()) project_lanes(weight(values), x_, walk_.logits, task_.rows, Write::kOverwrite);
    if (values.bias) project_lanes(bias(values), ones_, walk_.logits, task_.rows, Write::kAdd);
    if (values.tree_weights) read(tree_weights(values), walk_.tree_weights);
  }

  void read(Columns from, Matrix to) const {
    for (int64_t row = 0; row < task_.rows; row++) {
      Matrix lanes = to.from(0, row * kLanes);
      if (from.shared) {
        for (int64_t k = 0; k < from.width; k++) store(lanes[k], splat(from.rows[row][k]));
      } else {
        rows_to_tile({from.rows[row], from.width}, lanes, trees_.size(), from.width);
      }
    }
  }

  // Shared columns get the sum over the trees added to them.
  void write(Matrix from, Columns to) const {
    for (int64_t row = 0; row < task_.rows; row++) {
      Matrix lanes = from.from(0, row * kLanes);
      if (to.shared) {
        sum_lines(lanes, to.width, trees_.size(), to.rows[row], Write::kAdd);
      } else {
        tile_to_rows(lanes, {to.rows[row], to.width}, trees_.size(), to.width);
      }
    }
  }

  Matrix tile(Real* lines) const { return {lines, task_.tiling.stride}; }

  Stack stack(Real* data, int64_t lines, int64_t width) const {
    return {data + trees_.begin * lines * width, trees_.size(), lines, width};
  }
  Stack weight(const Tensors<Real>& of) const { return stack(of.weight, forest_.logits(), forest_.features); }
  Stack bias(const Tensors<Real>& of) const { return stack(of.bias, forest_.logits(), 1); }
  Stack leaves(const Tensors<Real>& of) const { return stack(of.leaves, forest_.leaves(), forest_.outputs); }

  Columns input(const Tensors<Real>& of) const {
    Matrix rows{of.input, forest_.input_width()};
    if (forest_.affine()) return {rows, forest_.features, true};
    return {rows.from(0, trees_.begin * forest_.logits()), forest_.logits(), false};
  }
  Columns tree_weights(const Tensors<Real>& of) const {
    return {{of.tree_weights + trees_.begin, forest_.trees()}, 1, false};
  }
  Columns output(const Tensors<Real>& of) const {
    Matrix rows{of.output + forest_.output_column(trees_.begin), forest_.output_width()};
    return {rows, forest_.outputs, !forest_.per_tree};
  }

  const Task<Real>& task_;
  const Forest& forest_;
  Range trees_;
  Matrix x_;
  Matrix output_;
  Real ones_line_[rules::kCacheLine / sizeof(Real) * kLanes];  // the feature that the bias weighs
  Matrix ones_;
  Walk walk_;
};

template <class Body>
void for_steps(const Task<Real>& task, Body body) {
  for (int64_t first = task.trees.begin; first < task.trees.end;) {
    Range trees = task.trees.take(first, smaller(kLanes, task.forest.left_in_head(first)));
    body(Step(task, trees));
    first = trees.end;
  }
}

}  // namespace

void across_trees_forward(const Task<Real>& task) {
  if (!task.forest.per_tree) clear(task.values.output, task.rows * task.forest.output_width());
  for_steps(task, [](Step&& step) { step.forward(); });
}

void across_trees_backward(const Task<Real>& task) {
  if (task.grads.input) clear(task.grads.input, task.rows * task.forest.features);
  for_steps(task, [](Step&& step) { step.backward(); });
}

}  // namespace nf::NF_VARIANT
