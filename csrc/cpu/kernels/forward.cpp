#include "passes.h"
#include "tile.h"

namespace nf::NF_VARIANT {
namespace {

class ForwardTile : Tile {
 public:
  ForwardTile(const Task<Real>& task, Range rows) : Tile(task, rows) {}

  void run() {
    // The task's trees may miss some heads, and its share of those is zero.
    if (!forest_.per_tree && forest_.heads > 1) {
      clear(rows_of(task_.values.output, forest_.output_width(), 0).data, rows_.size() * forest_.output_width());
    }
    for (Range span{0, task_.trees.begin}; span.end < task_.trees.end;) {
      span = span_from(span.end);
      forest_.mixes ? mix_leaves(span) : write_reach(span);
    }
  }

 private:
  void mix_leaves(Range span) {
    Sink output(output_panel(task_.values, span), forest_.outputs);
    for (int64_t first = span.begin; first < span.end; first += task_.tiling.step_trees) {
      Range step = span.take(first, task_.tiling.step_trees);
      walk_forward(prepare(step, false));
      Write write = forest_.per_tree || first == span.begin ? Write::kOverwrite : Write::kAdd;
      for_leaf_products(span, step, [&](int64_t tree, Matrix reach, int64_t lines, int64_t column) {
        output.combine(reach, leaves_of(task_.values, tree), lines, column, write);
      });
    }
    output.finish();
  }

  void write_reach(Range step) {
    Walk walk = prepare(step, false);
    walk_forward(walk);
    Panel output = output_panel(task_.values, step);
    tile_to_rows(walk.leaves, output.rows, output.count, output.width);
  }
};

}  // namespace

void forward(const Task<Real>& task) {
  for (int64_t row = 0; row < task.rows; row += task.tiling.rows) {
    ForwardTile(task, Range{0, task.rows}.take(row, task.tiling.rows)).run();
  }
}

}  // namespace nf::NF_VARIANT
