// Sums over the rows that pass through each node of hard trees, in a fixed order.
#pragma once

#include "buffer.h"

namespace nf {

// The kernels take memory for one sum of each level, for every so many paths or more.
constexpr int kShortestWindow = 32;

// `ends` holds the leaf of each of `count` paths, among all `leaves`. `order` and `offsets` are its partition.
struct SortedPaths {
  Buffer ends, order, offsets;
  int64_t count, leaves;
  int64_t rows;  // the most paths that one tree has
};

// On each level, path p adds factors[p, level] * vectors[p / paths_per_vector] to its node.
struct NodeTerms {
  Buffer factors;  // wide, or null for ones
  Buffer vectors;
  int64_t paths_per_vector, width;
};

// Fills `sums` [nodes, width] and `factor_sums` [nodes], where they are given. The nodes are the splits of full trees
// of this depth, or with a depth of 0 the leaves themselves.
void sum_by_node(SortedPaths paths, NodeTerms terms, int depth, Buffer sums, Buffer factor_sums, Scratch scratch,
                 Stream stream);

}  // namespace nf
