// A forest call as the CPU code sees it, and the share of one that a thread runs.
#pragma once

#include <cstdint>

#include "gates.h"

namespace nf {

// Where a tree's logits come from.
enum class Splits {
  kAffine,     // weight . x + bias
  kGiven,      // the caller brings one per node
  kOblivious,  // the caller brings one per level
};

// Heads lie one after another, so a tree's number runs over all of them.
struct Forest {
  Splits splits;
  Gate gate;
  bool mixes;  // false in leaf_reach, which has no leaves and gives the reach itself
  bool per_tree;
  int64_t rows;
  int64_t features;
  int64_t heads;
  int64_t trees_per_head;
  int depth;
  int64_t outputs;

  bool affine() const { return splits == Splits::kAffine; }
  int64_t trees() const { return heads * trees_per_head; }
  int64_t leaves() const { return int64_t{1} << depth; }
  int64_t logits() const { return splits == Splits::kOblivious ? depth : leaves() - 1; }
  int64_t input_width() const { return affine() ? features : trees() * logits(); }
  int64_t output_width() const { return (per_tree ? trees() : heads) * outputs; }
  int64_t output_column(int64_t tree) const { return (per_tree ? tree : tree / trees_per_head) * outputs; }
  int64_t left_in_head(int64_t tree) const { return trees_per_head - tree % trees_per_head; }
  double scale() const { return per_tree ? 1.0 : 1.0 / trees_per_head; }
};

// The tensors of a call, or their gradients. Null is a tensor left out, or a gradient that nobody needs.
template <class T>
struct Tensors {
  T* input = nullptr;  // x, or the caller's logits
  T* weight = nullptr;
  T* bias = nullptr;
  T* leaves = nullptr;
  T* tree_weights = nullptr;
  T* output = nullptr;

  // Of gradients: whether any of those wanted depends on the gradient of the reach.
  bool reach_matters() const { return input || weight || bias || tree_weights; }
};

constexpr int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t size) { return ceil_div(count, size) * size; }

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  // Up to `count` items from `first` on.
  Range take(int64_t first, int64_t count) const { return {first, end - first < count ? end : first + count}; }
};

// One of `parts` nearly equal pieces of `count` items.
inline Range share_of(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

struct Tiling {
  int64_t rows;        // side by side in a tile
  int64_t stride;      // between a tile's lines
  int64_t step_trees;  // that are walked at a time
  int64_t span_trees;  // whose outputs share a tile, where each tree has outputs of its own
};

// One thread's tiles. Each has a line per item named here.
template <class T>
struct TaskMemory {
  T* input;         // feature
  T* input_grad;    // feature
  T* logits;        // logit of a step
  T* leaves;        // leaf of a step
  T* tree_weights;  // tree of a step
  T* output;        // output column of a span
  T* pool;          // in place of them all, in a strategy without tiles: see pools.h
};

// Some rows through some trees. Pointers to tensors with rows start at the task's first row.
template <class T>
struct Task {
  Forest forest;
  Tiling tiling;
  int64_t rows;
  Range trees;
  Tensors<T> values;
  Tensors<T> grads;
  bool continues;  // parameter gradients already hold a sum to add to
  T* kept;         // every logit, a line each, saved by forward for backward; or null
  int64_t kept_stride;
  TaskMemory<T> scratch;
};

}  // namespace nf
