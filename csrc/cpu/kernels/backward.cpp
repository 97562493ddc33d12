#include "passes.h"
#include "tile.h"

namespace nf::NF_VARIANT {
namespace {

class BackwardTile : Tile {
 public:
  BackwardTile(const Task<Real>& task, Range rows)
      : Tile(task, rows),
        grads_(task.grads),
        x_grad_(input_panel(grads_, task.scratch.input_grad), forest_.features),
        write_(task.continues || rows.begin > 0 ? Write::kAdd : Write::kOverwrite) {}

  void run() {
    for (Range span{0, task_.trees.begin}; span.end < task_.trees.end;) {
      span = span_from(span.end);
      Source output_grad(output_panel(grads_, span));
      for (int64_t first = span.begin; first < span.end; first += task_.tiling.step_trees) {
        run_step(span, span.take(first, task_.tiling.step_trees), output_grad);
      }
    }
    x_grad_.finish();
  }

 private:
  void run_step(Range span, Range step, Source& output_grad) {
    Walk walk = prepare(step, true);
    if (grads_.reach_matters()) {
      find_reach_grad(span, step, output_grad, walk.leaves);
      walk_backward(walk);
    } else {
      walk_forward(walk);
    }
    if (grads_.leaves) {
      for_leaf_products(span, step, [&](int64_t tree, Matrix reach, int64_t lines, int64_t column) {
        output_grad.correlate(reach, lines, column, leaves_of(grads_, tree), write_);
      });
    }
    if (grads_.tree_weights) tile_to_rows(walk.tree_weights, tree_weights_of(grads_, step), rows_.size(), step.size());
    spread_logit_grads(step, walk.logit_grads);
  }

  void find_reach_grad(Range span, Range step, Source& output_grad, Matrix reach_grad) const {
    if (!forest_.mixes) {
      Panel given = output_panel(grads_, step);
      return rows_to_tile(given.rows, reach_grad, given.count, given.width);
    }
    for_leaf_products(span, step, [&](int64_t tree, Matrix tile, int64_t lines, int64_t column) {
      output_grad.project(leaves_of(task_.values, tree), nullptr, lines, column, tile);
    });
  }

  void spread_logit_grads(Range step, Matrix logit_grads) {
    int64_t lines = step.size() * forest_.logits();
    if (grads_.bias) sum_lines(logit_grads, lines, rows_.size(), bias_of(grads_, step.begin), write_);
    if (grads_.input && forest_.affine()) {
      Write write = step.begin == task_.trees.begin ? Write::kOverwrite : Write::kAdd;
      x_grad_.combine(logit_grads, weight_of(task_.values, step.begin), lines, 0, write);
    } else if (grads_.input) {
      tile_to_rows(logit_grads, logits_of(grads_, step), rows_.size(), lines);
    }
    if (grads_.weight) x_.correlate(logit_grads, lines, 0, weight_of(grads_, step.begin), write_);
  }

  const Tensors<Real>& grads_;
  Sink x_grad_;
  Write write_;  // for parameter gradients
};

}  // namespace

void backward(const Task<Real>& task) {
  for (int64_t row = 0; row < task.rows; row += task.tiling.rows) {
    BackwardTile(task, Range{0, task.rows}.take(row, task.tiling.rows)).run();
  }
}

}  // namespace nf::NF_VARIANT
