// Forward with hard gates: a row visits one node per level. Several (tree, row) pairs descend together, which
// hides each one's wait for memory and lets their dot products share one summing of lanes.
#include "matrix.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

constexpr int kPaths = kSummed;
// This many rows pass through one tree before the next, so that its upper nodes stay in the cache.
constexpr int64_t kBlockRows = 256;

struct Path {
  int64_t tree;
  int64_t row;
  int64_t node;
  Real taint;  // NaN once a logit on the path was, and else zero
};

NF_INLINE Vec affine_logits(const Task<Real>& task, const Path (&paths)[kPaths]) {
  const Forest& forest = task.forest;
  int64_t whole = forest.features / kLanes * kLanes;
  FirstLanes last(forest.features - whole);
  Vec sums[kPaths];
  Vec bias{};
  NF_UNROLL
  for (int i = 0; i < kPaths; i++) {
    int64_t node = paths[i].tree * forest.logits() + paths[i].node;
    const Real* weight = task.values.weight + node * forest.features;
    const Real* x = task.values.input + paths[i].row * forest.features;
    sums[i] = whole < forest.features ? last.load(weight + whole) * last.load(x + whole) : Vec{};
    for (int64_t k = 0; k < whole; k += kLanes) sums[i] += load(weight + k) * load(x + k);
    if (task.values.bias) bias[i] = task.values.bias[node];
  }
  return sum_lanes(sums) + bias;
}

NF_INLINE Real given_logit(const Task<Real>& task, const Path& path, int level) {
  const Forest& forest = task.forest;
  int64_t place = forest.splits == Splits::kOblivious ? level : path.node;
  return task.values.input[path.row * forest.input_width() + path.tree * forest.logits() + place];
}

NF_INLINE void turn(Path& path, Real logit) {
  path.node = 2 * path.node + 2 - (logit > 0);
  if (logit != logit) path.taint = logit;
}

void descend(const Task<Real>& task, Path (&paths)[kPaths]) {
  for (int level = 0; level < task.forest.depth; level++) {
    if (task.forest.affine()) {
      Vec logits = affine_logits(task, paths);
      NF_UNROLL
      for (int i = 0; i < kPaths; i++) turn(paths[i], logits[i]);
    } else {
      for (Path& path : paths) turn(path, given_logit(task, path, level));
    }
  }
}

NF_INLINE void add_leaf(const Task<Real>& task, const Path& path, Real scale) {
  const Forest& forest = task.forest;
  Real factor = scale + path.taint;
  if (task.values.tree_weights) factor *= task.values.tree_weights[path.row * forest.trees() + path.tree];
  int64_t index = path.tree * forest.leaves() + path.node - (forest.leaves() - 1);
  const Real* leaf = task.values.leaves + index * forest.outputs;
  Real* out = task.values.output + path.row * forest.output_width() + forest.output_column(path.tree);
  int64_t c = 0;
  for (; c + kLanes <= forest.outputs; c += kLanes) store(out + c, load(out + c) + factor * load(leaf + c));
  for (; c < forest.outputs; c++) out[c] += factor * leaf[c];
}

void clear_output(const Task<Real>& task, Range rows) {
  const Forest& forest = task.forest;
  Range columns{0, forest.output_width()};
  if (forest.per_tree) columns = {forest.output_column(task.trees.begin), forest.output_column(task.trees.end)};
  for (int64_t row = rows.begin; row < rows.end; row++) {
    std::memset(task.values.output + row * forest.output_width() + columns.begin, 0, columns.size() * sizeof(Real));
  }
}

void run_block(const Task<Real>& task, Range rows) {
  Real scale = task.forest.scale();
  Path next{task.trees.begin, rows.begin, 0, 0};
  for (int64_t left = task.trees.size() * rows.size(); left > 0; left -= kPaths) {
    Path paths[kPaths];
    for (int i = 0; i < kPaths; i++) {
      paths[i] = i < left ? next : paths[0];
      if (++next.row == rows.end) next = {next.tree + 1, rows.begin, 0, 0};
    }
    descend(task, paths);
    for (int i = 0; i < smaller(kPaths, left); i++) add_leaf(task, paths[i], scale);
  }
}

}  // namespace

void one_path(const Task<Real>& task) {
  for (int64_t first = 0; first < task.rows; first += kBlockRows) {
    Range rows = Range{0, task.rows}.take(first, kBlockRows);
    clear_output(task, rows);
    run_block(task, rows);
  }
}

}  // namespace nf::NF_VARIANT
