// What forward and backward share: one tile of a task's rows, and the way from those rows to a step's walk.
//
// A tile meets its trees in spans, which share columns of the output, and a span in steps, which share a walk.
#pragma once

#include "cpu/forest.h"
#include "panels.h"
#include "walk.h"

namespace nf::NF_VARIANT {

class Tile {
 protected:
  Tile(const Task<Real>& task, Range rows)
      : task_(task), forest_(task.forest), rows_(rows), x_(input_panel(task.values, task.scratch.input)) {}

  Range span_from(int64_t tree) const {
    return task_.trees.take(tree, forest_.per_tree ? task_.tiling.span_trees : forest_.left_in_head(tree));
  }

  Matrix scratch(Real* lines) const { return {lines, task_.tiling.stride}; }
  Matrix rows_of(Real* tensor, int64_t width, int64_t column) const {
    return Matrix{tensor, width}.from(rows_.begin, column);
  }
  Matrix logits_of(const Tensors<Real>& tensors, Range step) const {
    return rows_of(tensors.input, forest_.input_width(), step.begin * forest_.logits());
  }
  Matrix tree_weights_of(const Tensors<Real>& tensors, Range step) const {
    return rows_of(tensors.tree_weights, forest_.trees(), step.begin);
  }
  Matrix weight_of(const Tensors<Real>& tensors, int64_t tree) const {
    return Matrix{tensors.weight, forest_.features}.from(tree * forest_.logits());
  }
  Real* bias_of(const Tensors<Real>& tensors, int64_t tree) const {
    return tensors.bias ? tensors.bias + tree * forest_.logits() : nullptr;
  }
  Matrix leaves_of(const Tensors<Real>& tensors, int64_t tree) const {
    return Matrix{tensors.leaves, forest_.outputs}.from(tree * forest_.leaves());
  }

  Panel input_panel(const Tensors<Real>& tensors, Real* lines) const {
    int64_t width = tensors.input ? forest_.features : 0;
    return {rows_of(tensors.input, width, 0), rows_.size(), width, scratch(lines)};
  }
  Panel output_panel(const Tensors<Real>& tensors, Range span) const {
    Matrix rows = rows_of(tensors.output, forest_.output_width(), forest_.output_column(span.begin));
    return {rows, rows_.size(), (forest_.per_tree ? span.size() : 1) * forest_.outputs, scratch(task_.scratch.output)};
  }

  // Calls body(tree, its lines in the leaf tile, how many, its column of the span's output) for each run of
  // trees that one product can serve: the whole step for a mean, and else each tree.
  template <class Body>
  void for_leaf_products(Range span, Range step, Body body) const {
    int64_t trees = forest_.per_tree ? 1 : step.size();
    for (int64_t first = 0; first < step.size(); first += trees) {
      Matrix lines = scratch(task_.scratch.leaves).from(first * forest_.leaves());
      int64_t tree = step.begin + first;
      body(tree, lines, trees * forest_.leaves(), forest_.per_tree ? (tree - span.begin) * forest_.outputs : 0);
    }
  }

  // Brings a step's logits and tree weights into tiles. Kept logits are already there in backward.
  Walk prepare(Range step, bool backward) {
    int64_t lines = step.size() * forest_.logits();
    Matrix logit_grads = scratch(task_.scratch.logits);
    Matrix logits = logit_grads;
    if (task_.kept) logits = Matrix{task_.kept, task_.kept_stride}.from(step.begin * forest_.logits(), rows_.begin);
    if (!forest_.affine()) {
      rows_to_tile(logits_of(task_.values, step), logits, rows_.size(), lines);
    } else if (!(backward && task_.kept)) {
      x_.project(weight_of(task_.values, step.begin), bias_of(task_.values, step.begin), lines, 0, logits);
    }
    Matrix tree_weights = scratch(task_.values.tree_weights ? task_.scratch.tree_weights : nullptr);
    if (tree_weights.data) rows_to_tile(tree_weights_of(task_.values, step), tree_weights, rows_.size(), step.size());
    return {forest_.gate, forest_.depth, forest_.splits == Splits::kOblivious,
            step.size(),  rows_.size(),  Real(forest_.scale()),
            logits,       logit_grads,   scratch(task_.scratch.leaves),
            tree_weights};
  }

  const Task<Real>& task_;
  const Forest& forest_;
  Range rows_;
  Source x_;
};

}  // namespace nf::NF_VARIANT
