// The ways to run a forest call, and which is cheapest. The costs are in rules.h.
#pragma once

#include "forest.h"

namespace nf {

// Inference is a forward pass that no backward pass will follow.
enum class Pass { kInference, kForward, kBackward };

enum class Strategy {
  kAcrossRows,   // each lane is a row
  kAcrossTrees,  // each lane is a tree, for a few rows
  kOnePath,      // hard gates in inference: a row visits one node per level
  kFactored,     // oblivious trees with few outputs: each lane is a tree, and the reach is never formed
  kReached,      // gates that saturate: a row visits the nodes that it reaches. skipping.h chooses this one.
};

// The width of the two products together.
inline int64_t product_width(const Forest& forest) { return forest.features + (forest.mixes ? forest.outputs : 0); }

// The share of lanes that are in use, with a tree in each.
inline double filled_lanes(const Forest& forest, int64_t lanes) {
  return double(forest.trees_per_head) / round_up(forest.trees_per_head, lanes);
}

// What taking `rows` rows forward through one tree costs, where `lanes` elements fill a cache line.
double tree_cost(const Forest& forest, Strategy strategy, int64_t rows, int64_t lanes);

// Of one row at one node or leaf: a dot product of this width, and adding a line of it to another.
double visit_cost(int64_t width, int64_t lanes);
double update_cost(int64_t width, int64_t lanes);

// Forward and backward always agree.
Strategy choose_strategy(const Forest& forest, Pass pass, int64_t lanes);

}  // namespace nf
