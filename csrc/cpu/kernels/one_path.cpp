// Forward with hard gates: a row visits one node per level. Many (tree, row) pairs descend together, which
// hides each one's wait for memory and lets their dot products share the summing of lanes.
#include "lines.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

constexpr int kPaths = 64;
// This many rows pass through one tree before the next, so that its upper nodes stay in the cache.
constexpr int64_t kBlockRows = 256;

struct Path {
  int64_t tree;
  int64_t row;
  const Real* input;    // the row's features, or its logits in this tree
  int64_t first_logit;  // of the tree, among all trees' logits
  int64_t node;
  Real taint;  // NaN once a logit on the path was, and else zero
};

NF_INLINE Path start_path(const Task<Real>& task, int64_t tree, int64_t row) {
  const Forest& forest = task.forest;
  int64_t first_logit = tree * forest.logits();
  const Real* input = task.values.input + row * forest.input_width() + (forest.affine() ? 0 : first_logit);
  return {tree, row, input, first_logit, 0, 0};
}

NF_INLINE void turn(Path& path, Real logit) {
  path.node = 2 * path.node + 2 - (logit > 0);
  if (logit != logit) path.taint = logit;
}

void descend_affine(const Task<Real>& task, Path* paths, int count) {
  const Matrix weight{task.values.weight, task.forest.features};
  const Real* bias = task.values.bias;
  for (int level = 0; level < task.forest.depth; level++) {
    Real dots[kPaths + kLanes];
    for (int first = 0; first < count; first += kSummed) {
      const Path* some = paths + first;
      auto split = [&](int i) { return weight[some[i].first_logit + some[i].node]; };
      store(dots + first, dot_lines(split, [&](int i) { return some[i].input; }, weight.stride));
    }
    for (int i = 0; i < count; i++) {
      turn(paths[i], bias ? dots[i] + bias[paths[i].first_logit + paths[i].node] : dots[i]);
    }
  }
}

void descend_given(const Task<Real>& task, Path* paths, int count) {
  bool oblivious = task.forest.splits == Splits::kOblivious;
  for (int level = 0; level < task.forest.depth; level++) {
    for (int i = 0; i < count; i++) turn(paths[i], paths[i].input[oblivious ? level : paths[i].node]);
  }
}

void add_leaves(const Task<Real>& task, const Path* paths, int count) {
  const Forest forest = task.forest;
  const Real scale = forest.scale();
  for (const Path* path = paths; path < paths + count; path++) {
    Real factor = scale + path->taint;
    if (task.values.tree_weights) factor *= task.values.tree_weights[path->row * forest.trees() + path->tree];
    int64_t index = path->tree * forest.leaves() + path->node - (forest.leaves() - 1);
    const Real* leaf = task.values.leaves + index * forest.outputs;
    Real* out = task.values.output + path->row * forest.output_width();
    if (forest.per_tree || forest.heads > 1) out += forest.output_column(path->tree);
    int64_t c = 0;
    for (; c + kLanes <= forest.outputs; c += kLanes) store(out + c, load(out + c) + factor * load(leaf + c));
    for (; c < forest.outputs; c++) out[c] += factor * leaf[c];
  }
}

// Calls arrive(paths, count) with each batch of paths, once they are at their leaves.
template <class Arrive>
void run_block(const Task<Real>& task, Range rows, Arrive arrive) {
  int64_t tree = task.trees.begin;
  int64_t row = rows.begin;
  while (tree < task.trees.end) {
    Path paths[kPaths];
    int count = 0;
    while (count < kPaths && tree < task.trees.end) {
      paths[count++] = start_path(task, tree, row);
      if (++row == rows.end) {
        row = rows.begin;
        tree++;
      }
    }
    for (int spare = count; spare % kSummed != 0; spare++) paths[spare] = paths[0];
    task.forest.affine() ? descend_affine(task, paths, count) : descend_given(task, paths, count);
    arrive(paths, count);
  }
}

}  // namespace

void one_path(const Task<Real>& task) {
  for (int64_t first = 0; first < task.rows; first += kBlockRows) {
    Range rows = Range{0, task.rows}.take(first, kBlockRows);
    clear_output(task, rows);
    run_block(task, rows, [&](const Path* paths, int count) { add_leaves(task, paths, count); });
  }
}

void leaf_index(const Task<Real>& task, int64_t* index) {
  const int64_t trees = task.forest.trees();
  const int64_t nodes = task.forest.logits();
  for (int64_t first = 0; first < task.rows; first += kBlockRows) {
    run_block(task, Range{0, task.rows}.take(first, kBlockRows), [&](const Path* paths, int count) {
      for (int i = 0; i < count; i++) index[paths[i].row * trees + paths[i].tree] = paths[i].node - nodes;
    });
  }
}

}  // namespace nf::NF_VARIANT
