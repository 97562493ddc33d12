#include "strategy.h"

#include <algorithm>

#include "rules.h"

namespace nf {
namespace {

using namespace rules;

// A product fills lanes with rows, or with its terms and then sums the lanes.
double product_cost(int64_t width, int64_t rows, int64_t lanes) {
  if (width == 0) return 0;
  double by_terms = rows * (kDotVectorCost * round_up(width, lanes) + kLaneSumCost * lanes);
  return std::min<double>(round_up(rows, lanes) * width, by_terms) + lanes * kLineCost;
}

double across_rows_cost(const Forest& forest, int64_t rows, int64_t lanes) {
  double products =
      product_cost(forest.features, rows, lanes) + product_cost(forest.mixes * forest.outputs, rows, lanes);
  return forest.leaves() * (products + round_up(rows, lanes) * kGateCost);
}

double across_trees_cost(const Forest& forest, int64_t rows, int64_t lanes) {
  double width = product_width(forest) + 1;
  double per_leaf = width * kTransposeCost + rows * (width * kLoneTermCost + kGateCost);
  return forest.leaves() * per_leaf / filled_lanes(forest, lanes);
}

double one_path_cost(const Forest& forest, int64_t rows) {
  return rows * ((forest.depth * forest.features + forest.outputs) * kLoneTermCost + (forest.depth + 1) * kTurnCost);
}

double factored_cost(const Forest& forest, int64_t rows, int64_t lanes) {
  double size = forest.leaves() * forest.outputs;
  double leaves =
      size * (kTransposeCost + rows * kFactoredTermCost) * (size > kCachedFactoredLeaves ? kUncachedFactor : 1);
  return (leaves + rows * (forest.depth * kGateCost + kFactoredRowCost)) / filled_lanes(forest, lanes);
}

bool fits_factored(const Forest& forest) {
  return forest.splits == Splits::kOblivious && forest.depth >= kLowerLevels &&
         forest.depth <= kLowerLevels + kMostUpperLevels && forest.outputs <= kMostInterleaved &&
         forest.leaves() * forest.outputs <= kMostFactoredLeaves;
}

bool fits_across_trees(const Forest& forest, int64_t lanes) {
  return forest.rows < lanes && product_width(forest) <= kChunkVectors &&
         forest.rows * forest.leaves() * kCacheLine <= kMaxTileBytes;
}

}  // namespace

double visit_cost(int64_t width, int64_t lanes) { return kVisitCost + kPickedTermCost * round_up(width, lanes); }
double update_cost(int64_t width, int64_t lanes) { return kUpdateCost + kPickedTermCost * round_up(width, lanes); }

double tree_cost(const Forest& forest, Strategy strategy, int64_t rows, int64_t lanes) {
  if (strategy == Strategy::kFactored) return factored_cost(forest, rows, lanes);
  if (strategy == Strategy::kReached) return rows * kUsualPaths * forest.depth * visit_cost(forest.features, lanes);
  if (strategy == Strategy::kOnePath) return one_path_cost(forest, rows);
  return strategy == Strategy::kAcrossTrees ? across_trees_cost(forest, rows, lanes)
                                            : across_rows_cost(forest, rows, lanes);
}

Strategy choose_strategy(const Forest& forest, Pass pass, int64_t lanes) {
  Strategy best = Strategy::kAcrossRows;
  auto consider = [&](Strategy strategy) {
    if (tree_cost(forest, strategy, forest.rows, lanes) < tree_cost(forest, best, forest.rows, lanes)) best = strategy;
  };
  if (fits_across_trees(forest, lanes)) consider(Strategy::kAcrossTrees);
  if (fits_factored(forest)) consider(Strategy::kFactored);
  if (pass == Pass::kInference && is_hard(forest.gate) && forest.mixes) consider(Strategy::kOnePath);
  return best;
}

}  // namespace nf
