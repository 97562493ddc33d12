#include "plan.h"

#include <algorithm>

#include "rules.h"

namespace nf {
namespace {

using namespace rules;

// Lines an odd number of cache lines apart spread over all of the cache's sets.
int64_t spread(int64_t lines) { return lines > kTileLines ? lines | 1 : lines; }

int64_t step_trees(const Forest& forest) {
  int64_t trees = kStepLeaves / forest.leaves();
  if (!forest.affine()) {
    trees = std::max(trees, std::min(kStepGivenLogits / forest.logits(), kMaxStepLines / forest.leaves()));
  }
  if (forest.per_tree) trees = std::min(trees, kMaxStepLines / forest.outputs);
  return std::clamp<int64_t>(trees, 1, forest.trees());
}

int64_t product_width(const Forest& forest) { return forest.features + (forest.mixes ? forest.outputs : 0); }

int64_t tile_lines(const Forest& forest, int64_t element_size) {
  int64_t width = product_width(forest);
  int64_t lines = kTileLines;
  if (width >= kWideProduct) {
    lines = kWideTileLines;
  } else if (forest.affine() && forest.trees() * forest.leaves() * width * element_size > kCachedBytes) {
    lines = std::clamp(kCachedBytes / (forest.leaves() * kCacheLine), kTileLines, kWideTileLines);
  }
  return std::clamp<int64_t>(kMaxTileBytes / (std::max(forest.leaves(), width) * kCacheLine), 1, lines);
}

// What one row costs in one tree.
double tree_cost(const Forest& forest, Pass pass) {
  if (pass == Pass::kOnePath) {
    return forest.depth * (forest.features * kLoneTermCost + kTurnCost) + forest.outputs * kLoneTermCost + kTurnCost;
  }
  return forest.leaves() * (product_width(forest) + kGateCost) * (pass == Pass::kBackward ? kBackwardProducts : 1);
}

double estimate(const Forest& forest, Pass pass, SharedSums sums, const Plan& plan) {
  double rows = ceil_div(forest.rows, plan.wave_rows()) * plan.group_rows;
  double trees = ceil_div(forest.trees(), plan.tree_groups);
  double reads = trees * (pass == Pass::kOnePath ? 0 : forest.leaves()) * product_width(forest) + rows * sums.per_row;
  double partials = double(plan.row_groups - 1) * sums.parameters;
  partials += double(plan.tree_groups - 1) * forest.rows * sums.per_row;
  double threads = plan.tasks() > 1 ? kThreadCost : 0;
  return rows * trees * tree_cost(forest, pass) + kMemoryCost * (reads + 2 * partials / plan.tasks()) + threads;
}

Plan plan_grid(const Forest& forest, SharedSums sums, int64_t element_size, int64_t row_groups, int64_t tree_groups) {
  int64_t line = kCacheLine / element_size;
  int64_t widest = tile_lines(forest, element_size) * line;
  int64_t most_rows = kMaxGroupRows;
  if (tree_groups > 1 && sums.per_row > 0) {
    int64_t fitting = kRowPartialBytes / (row_groups * sums.per_row * element_size);
    most_rows = std::clamp(fitting / widest * widest, widest, most_rows);
  }
  int64_t waves = ceil_div(forest.rows, row_groups * most_rows);

  Plan plan;
  plan.group_rows = round_up(ceil_div(forest.rows, row_groups * waves), line);
  plan.row_groups = std::min(row_groups, ceil_div(forest.rows, plan.group_rows));
  plan.tree_groups = tree_groups;
  plan.tiling.rows = std::min(widest, plan.group_rows);
  plan.tiling.stride = spread(plan.tiling.rows / line) * line;
  plan.tiling.trees = step_trees(forest);
  bool long_sum = forest.rows > kMaxGroupRows * plan.row_groups;
  bool room = plan.row_groups * sums.parameters * element_size <= kMaxPartialBytes;
  plan.parameter_copies = plan.row_groups - (long_sum && room ? 0 : 1);
  return plan;
}

bool fits(const Forest& forest, SharedSums sums, int64_t element_size, const Plan& plan) {
  int64_t partials = plan.parameter_copies * sums.parameters + (plan.tree_groups - 1) * plan.wave_rows() * sums.per_row;
  int64_t scratch = plan.tasks() * 2 * (forest.leaves() + product_width(forest)) * plan.tiling.stride;
  return partials * element_size <= kMaxPartialBytes && scratch * element_size <= kMaxScratchBytes;
}

}  // namespace

Plan make_plan(const Forest& forest, Pass pass, SharedSums sums, int64_t element_size, int threads) {
  Plan best = plan_grid(forest, sums, element_size, 1, 1);
  double best_cost = estimate(forest, pass, sums, best);
  for (int64_t row_groups = 1; row_groups <= threads; row_groups++) {
    int64_t tree_groups = std::min(threads / row_groups, forest.trees());
    Plan plan = plan_grid(forest, sums, element_size, row_groups, tree_groups);
    while (plan.tree_groups > 1 && !fits(forest, sums, element_size, plan)) {
      plan = plan_grid(forest, sums, element_size, row_groups, plan.tree_groups / 2);
    }
    double cost = estimate(forest, pass, sums, plan);
    if (cost < best_cost && fits(forest, sums, element_size, plan)) {
      best = plan;
      best_cost = cost;
    }
  }
  return best;
}

bool prefers_one_path(const Forest& forest, int64_t element_size) {
  bool hard = forest.gate == Gate::kHard || forest.gate == Gate::kHardSoftsign;
  int64_t lanes = round_up(forest.rows, kCacheLine / element_size);
  return hard && forest.mixes &&
         forest.rows * tree_cost(forest, Pass::kOnePath) < lanes * tree_cost(forest, Pass::kForward);
}

int64_t kept_stride(const Forest& forest, int64_t element_size) {
  int64_t line = kCacheLine / element_size;
  int64_t stride = spread(ceil_div(forest.rows, line)) * line;
  int64_t budget = std::min(forest.features * kKeptBytesPerFeature, kMaxKeptBytes);
  return stride <= budget / (forest.trees() * forest.logits() * element_size) ? stride : 0;
}

}  // namespace nf
