#include "plan.h"

#include <algorithm>

#include "rules.h"

namespace nf {
namespace {

using namespace rules;

// Lines an odd number of cache lines apart spread over all of the cache's sets.
int64_t spread(int64_t lines) { return lines > kTileLines ? lines | 1 : lines; }

class Planner {
 public:
  Planner(const Forest& forest, Pass pass, Strategy strategy, SharedSums sums, int64_t element_size)
      : forest_(forest),
        pass_(pass),
        sums_(sums),
        element_size_(element_size),
        lanes_(kCacheLine / element_size),
        width_(product_width(forest)),
        strategy_(strategy) {}

  Plan grid(int64_t row_groups, int64_t tree_groups) const {
    int64_t widest = tile_lines() * lanes_;
    int64_t most_rows = kMaxGroupRows;
    if (tree_groups > 1 && sums_.per_row > 0) {
      int64_t fitting = kRowPartialBytes / (row_groups * sums_.per_row * element_size_);
      most_rows = std::clamp(fitting / widest * widest, widest, most_rows);
    }
    int64_t waves = ceil_div(forest_.rows, row_groups * most_rows);
    int64_t group_rows = round_up(ceil_div(forest_.rows, row_groups * waves), lanes_);
    row_groups = std::min(row_groups, ceil_div(forest_.rows, group_rows));

    bool long_sum = forest_.rows > kMaxGroupRows * row_groups;
    bool room = row_groups * sums_.parameters * element_size_ <= kMaxPartialBytes;
    int64_t copies = long_sum && room ? row_groups : row_groups - 1;
    Plan plan{strategy_, tiling(std::min(widest, group_rows)), group_rows, row_groups, tree_groups, copies};
    plan.cost = cost(plan);
    return plan;
  }

  bool fits(const Plan& plan) const {
    int64_t partials =
        plan.parameter_copies * sums_.parameters + (plan.tree_groups - 1) * plan.wave_rows() * sums_.per_row;
    int64_t scratch = plan.tasks() * 2 * (forest_.leaves() + width_) * plan.tiling.stride;
    return partials * element_size_ <= kMaxPartialBytes && scratch * element_size_ <= kMaxScratchBytes;
  }

 private:
  double cost(const Plan& plan) const {
    int64_t rows = std::min(forest_.rows, ceil_div(forest_.rows, plan.wave_rows()) * plan.group_rows);
    double trees = ceil_div(forest_.trees(), plan.tree_groups);
    if (strategy_ == Strategy::kFactored) trees = round_up(trees, lanes_) * filled_lanes(forest_, lanes_);
    double work =
        trees * tree_cost(forest_, strategy_, rows, lanes_) * (pass_ == Pass::kBackward ? kBackwardPasses : 1);
    double reads = rows * (forest_.features + sums_.per_row);
    if (strategy_ != Strategy::kOnePath && strategy_ != Strategy::kReached) reads += trees * forest_.leaves() * width_;
    double partials = double(plan.row_groups - 1) * sums_.parameters;
    partials += double(plan.tree_groups - 1) * forest_.rows * sums_.per_row;
    return work + kMemoryCost * (reads + 2 * partials / plan.tasks()) + (plan.tasks() > 1 ? kThreadCost : 0);
  }

  int64_t tile_lines() const {
    int64_t lines = kTileLines;
    if (width_ >= kWideProduct) {
      lines = kWideTileLines;
    } else if (forest_.affine() && forest_.trees() * forest_.leaves() * width_ * element_size_ > kCachedBytes) {
      lines = std::clamp(kCachedBytes / (forest_.leaves() * kCacheLine), kTileLines, kWideTileLines);
    }
    return std::clamp<int64_t>(kMaxTileBytes / (std::max(forest_.leaves(), width_) * kCacheLine), 1, lines);
  }

  int64_t step_trees() const {
    int64_t trees = kStepLeaves / forest_.leaves();
    if (!forest_.affine()) {
      trees = std::max(trees, std::min(kStepGivenLogits / forest_.logits(), kMaxStepLines / forest_.leaves()));
    }
    if (forest_.per_tree) trees = std::min(trees, kMaxStepLines / forest_.outputs);
    return std::clamp<int64_t>(trees, 1, forest_.trees());
  }

  int64_t span_trees() const {
    if (!forest_.per_tree) return 1;
    return round_up(forest_.mixes ? ceil_div(kSpanColumns, forest_.outputs) : 1, step_trees());
  }

  Tiling tiling(int64_t rows) const {
    if (strategy_ == Strategy::kOnePath || strategy_ == Strategy::kReached) return {};
    if (strategy_ == Strategy::kFactored) return {std::min(forest_.rows, kFactoredChunkRows), 0, 0, 0};
    if (strategy_ == Strategy::kAcrossTrees) return {forest_.rows, spread(forest_.rows) * lanes_, 1, 1};
    return {rows, spread(rows / lanes_) * lanes_, step_trees(), span_trees()};
  }

  const Forest& forest_;
  Pass pass_;
  SharedSums sums_;
  int64_t element_size_;
  int64_t lanes_;  // elements in a cache line
  int64_t width_;
  Strategy strategy_;
};

}  // namespace

Plan make_plan(const Forest& forest, Pass pass, Strategy strategy, SharedSums sums, int64_t element_size, int threads) {
  Planner planner(forest, pass, strategy, sums, element_size);
  Plan best = planner.grid(1, 1);
  if (best.cost <= kThreadCost) return best;
  for (int64_t row_groups = 1; row_groups <= threads; row_groups++) {
    // Of the grids with equally many tree groups, only the one with the most row groups is worth weighing.
    row_groups = threads / (threads / row_groups);
    Plan plan = planner.grid(row_groups, std::min(threads / row_groups, forest.trees()));
    while (plan.tree_groups > 1 && !planner.fits(plan)) plan = planner.grid(row_groups, plan.tree_groups / 2);
    if (planner.fits(plan) && plan.cost < best.cost) best = plan;
  }
  return best;
}

Forest reshaped(Forest forest) {
  if (!forest.mixes && forest.depth >= kOwnRowDepth) {
    forest.rows *= forest.trees_per_head;
    forest.trees_per_head = 1;
  }
  return forest;
}

int64_t kept_stride(const Forest& forest, int64_t element_size) {
  int64_t lanes = kCacheLine / element_size;
  if (choose_strategy(forest, Pass::kForward, lanes) != Strategy::kAcrossRows) return 0;
  int64_t stride = spread(ceil_div(forest.rows, lanes)) * lanes;
  int64_t budget = std::min(forest.features * kKeptBytesPerFeature, kMaxKeptBytes);
  return stride <= budget / (forest.trees() * forest.logits() * element_size) ? stride : 0;
}

}  // namespace nf
