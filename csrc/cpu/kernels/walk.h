// Between a step's logits and its leaves. Lanes are rows, so every node is plain arithmetic on vectors.
#pragma once

#include "cpu/forest.h"
#include "matrix.h"

namespace nf::NF_VARIANT {

// The tiles of some trees, one tree after another in each.
struct Walk {
  Gate gate;
  int depth;
  bool oblivious;
  int64_t trees;
  int64_t rows;
  Real scale;
  Matrix logits;
  Matrix logit_grads;   // may be `logits`
  Matrix leaves;        // reach goes out; in backward, reach's gradient comes in
  Matrix tree_weights;  // or null; in backward, their gradients go out

  // The reach of a tree's root.
  NF_INLINE Vec root(int64_t tree, int64_t row) const {
    return tree_weights.data ? scale * load(tree_weights[tree] + row) : splat(scale);
  }
  NF_INLINE void set_root_grad(int64_t tree, int64_t row, Vec grad) const {
    if (tree_weights.data) store(tree_weights[tree] + row, scale * grad);
  }
};

void walk_forward(const Walk& walk);
void walk_backward(const Walk& walk);

// What those two call for oblivious trees.
void oblivious_forward(const Walk& walk);
void oblivious_backward(const Walk& walk);

}  // namespace nf::NF_VARIANT
