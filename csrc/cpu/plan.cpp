#include "plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace nf {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;

// A tile is 4 cache lines wide, as a register block is. It widens with the features and outputs, so that
// weights too large for the cache are read less often, and narrows for deep trees.
constexpr int64_t kTileLines = 4;
constexpr int64_t kWideTileLines = 16;
constexpr int64_t kWideWidth = 256;
constexpr int64_t kMaxTileBytes = 4 * kMiB;

// A step takes enough shallow trees to fill the register blocks, or the transposes where logits are given.
constexpr int64_t kStepLeaves = 64;
constexpr int64_t kStepGivenLogits = 32;
constexpr int64_t kMaxStepLeaves = 512;

// Partial sums and scratch stay under these sizes, unless one task alone needs more.
constexpr int64_t kMaxPartialBytes = 64 * kMiB;
constexpr int64_t kMaxScratchBytes = 256 * kMiB;
constexpr int64_t kRowPartialBytes = 2 * kMiB;  // per tree group
// A running sum over more rows than this would lose digits.
constexpr int64_t kMaxGroupRows = 16384;

// Recomputing a logit costs a multiply-add per feature, so more features justify keeping more.
constexpr int64_t kKeptBytesPerFeature = 64 * kKiB;
constexpr int64_t kMaxKeptBytes = 64 * kMiB;

constexpr int kOnePathDepth = 4;

// Costs, in multiply-adds.
constexpr double kGateCost = 16;
constexpr double kMemoryCost = 16;  // of an element that is read, moved or summed
constexpr double kThreadCost = 3e5;
constexpr double kBackwardProducts = 3;

// Lines an odd number of cache lines apart spread over all of the cache's sets.
int64_t spread(int64_t lines) { return lines > kTileLines ? lines | 1 : lines; }

int64_t step_trees(const Forest& forest) {
  int64_t trees = kStepLeaves / forest.leaves();
  if (!forest.affine()) {
    trees = std::max(trees, std::min(kStepGivenLogits / forest.logits(), kMaxStepLeaves / forest.leaves()));
  }
  if (forest.per_tree) trees = std::min(trees, kMaxStepLeaves / forest.outputs);
  return std::clamp<int64_t>(trees, 1, forest.trees());
}

// The width of the matrices that a leaf or node brings to the products. leaf_reach has none.
int64_t product_width(const Forest& forest) { return forest.features + forest.outputs; }

int64_t tile_lines(const Forest& forest) {
  int64_t lines = product_width(forest) >= kWideWidth ? kWideTileLines : kTileLines;
  int64_t height = std::max(forest.leaves(), product_width(forest));
  return std::clamp<int64_t>(kMaxTileBytes / (height * kCacheLine), 1, lines);
}

double estimate(const Forest& forest, Pass pass, SharedSums sums, const Plan& plan) {
  double rows = ceil_div(forest.rows, plan.wave_rows()) * plan.group_rows;
  double trees = ceil_div(forest.trees(), plan.tree_groups);
  double visited = pass == Pass::kOnePath ? forest.depth : forest.leaves();
  double products = visited * (product_width(forest) + kGateCost) * (pass == Pass::kBackward ? kBackwardProducts : 1);
  double reads = trees * visited * product_width(forest) + rows * sums.per_row;
  double partials = double(plan.row_groups - 1) * sums.parameters;
  partials += double(plan.tree_groups - 1) * forest.rows * sums.per_row;
  double threads = plan.tasks() > 1 ? kThreadCost : 0;
  return rows * trees * products + kMemoryCost * (reads + 2 * partials / plan.tasks()) + threads;
}

Plan plan_grid(const Forest& forest, SharedSums sums, int64_t element_size, int64_t row_groups, int64_t tree_groups) {
  int64_t line = kCacheLine / element_size;
  int64_t widest = tile_lines(forest) * line;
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

bool prefers_one_path(const Forest& forest) {
  bool hard = forest.gate == Gate::kHard || forest.gate == Gate::kHardSoftsign;
  return hard && forest.depth >= kOnePathDepth;
}

int64_t kept_stride(const Forest& forest, int64_t element_size) {
  int64_t line = kCacheLine / element_size;
  int64_t stride = spread(ceil_div(forest.rows, line)) * line;
  int64_t budget = std::min(forest.features * kKeptBytesPerFeature, kMaxKeptBytes);
  return stride <= budget / (forest.trees() * forest.logits() * element_size) ? stride : 0;
}

}  // namespace nf
