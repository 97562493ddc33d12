// The tables that describe axis-aligned trees, as neuroforest/backends/axis_trees.py packs them.
//
// Splits are numbered depth first, left before right, and leaves from the left; both run on from tree to tree.
// The tables are tensors, which a caller can overwrite, so a kernel trusts no entry.
#pragma once

#include <cstdint>

namespace nf {

struct AxisSplit {
  int32_t feature;
  int32_t children[2];  // left and right: a later split, or ~leaf
  int32_t slot;         // twice the level, plus one for a right child
  int32_t gap_left;
  int32_t categories;  // -1, or where its bit set starts: a count of words, and then the words
};

// Tree t has the splits from `first` up to `end`, and the leaves from first + t to end + t inclusive.
struct AxisSpan {
  int32_t first, end, column;
};

}  // namespace nf
