// The memory of the two strategies that work without tiles. The host sizes it, and their kernels divide it.
#pragma once

#include "forest.h"
#include "rules.h"

namespace nf {

// Where each part starts, in vectors with a tree in each lane.
struct FactoredMemory {
  FactoredMemory(const Forest& forest, int64_t rows) {
    constexpr int64_t kLower = 1 << rules::kLowerLevels;
    leaf_grads = leaves + forest.leaves() * forest.outputs;
    factors = leaf_grads + forest.leaves() * forest.outputs;
    gates = factors + rules::kFactoredBlockRows * (kLower + forest.leaves() / kLower);
    output = gates + rules::kFactoredBlockRows * forest.depth * 3;
    means = output + rules::kFactoredBlockRows * forest.outputs;
    vectors = means + (forest.per_tree ? 0 : rows * forest.outputs);
  }

  int64_t leaves = 0;
  int64_t leaf_grads;
  int64_t factors;  // of each row in a block, as are the next two
  int64_t gates;
  int64_t output;
  int64_t means;  // of each row in a chunk, before the lanes are summed
  int64_t vectors;
};

// A visit is a row at a node or a leaf. It has this many fields, each in a list of its own.
constexpr int64_t kVisitFields = 7;

// The length of those lists. They hold a whole tree, with each level padded by up to two vectors.
inline int64_t visit_capacity(const Forest& forest) {
  int64_t visits = 2 * forest.leaves() > rules::kFewestVisits ? 2 * forest.leaves() : rules::kFewestVisits;
  constexpr int64_t kWidestVector = rules::kCacheLine / sizeof(float);
  return visits + (2 * forest.depth + 5) * kWidestVector;  // an odd count, which spreads them over the cache's sets
}

}  // namespace nf
