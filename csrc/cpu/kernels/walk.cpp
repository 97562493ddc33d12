// Full trees, depth first, so that a node's gate stays in registers while its subtrees are visited.
#include "walk.h"

#include "gate_math.h"

namespace nf::NF_VARIANT {
namespace {

// The lowest levels are unrolled. A height of kTall stands for any greater one.
constexpr int kUnrolledHeight = 3;
constexpr int kTall = kUnrolledHeight + 1;

// One vector of rows in one tree. Node n has children 2n + 1 and 2n + 2, and the leaves follow the nodes.
struct Column {
  Matrix logits;
  Matrix logit_grads;
  Matrix leaves;
  int64_t nodes;
};

template <Gate kGate, bool kBackward>
Vec visit_any(const Column& column, int64_t node, int height, Vec reach);

// Writes the reach of the leaves under `node`. Backward also writes the gradients of the logits there, and
// returns the gradient of the node's own reach.
template <Gate kGate, bool kBackward, int kHeight>
NF_INLINE Vec visit(const Column& column, int64_t node, int height, Vec reach) {
  if constexpr (kHeight == 0) {
    Real* leaf = column.leaves[node - column.nodes];
    Vec grad = kBackward ? load(leaf) : Vec{};
    store(leaf, reach);
    return grad;
  } else {
    Split<Vec> gate = gate_of<kGate>(load(column.logits[node]));
    Vec left, right;
    if constexpr (kHeight == kTall) {
      left = visit_any<kGate, kBackward>(column, 2 * node + 1, height - 1, reach * gate.left);
      right = visit_any<kGate, kBackward>(column, 2 * node + 2, height - 1, reach * gate.right);
    } else {
      left = visit<kGate, kBackward, kHeight - 1>(column, 2 * node + 1, height - 1, reach * gate.left);
      right = visit<kGate, kBackward, kHeight - 1>(column, 2 * node + 2, height - 1, reach * gate.right);
    }
    if constexpr (!kBackward) return Vec{};
    store(column.logit_grads[node], reach * gate.slope * (left - right));
    return gate.left * left + gate.right * right;
  }
}

template <Gate kGate, bool kBackward>
Vec visit_any(const Column& column, int64_t node, int height, Vec reach) {
  if (height == 3) return visit<kGate, kBackward, 3>(column, node, height, reach);
  if (height > kUnrolledHeight) return visit<kGate, kBackward, kTall>(column, node, height, reach);
  if (height == 2) return visit<kGate, kBackward, 2>(column, node, height, reach);
  return visit<kGate, kBackward, 1>(column, node, height, reach);
}

template <bool kBackward>
void walk_trees(const Walk& walk) {
  int64_t leaves = int64_t{1} << walk.depth;
  int64_t nodes = leaves - 1;
  with_gate(walk.gate, [&](auto gate) {
    for (int64_t tree = 0; tree < walk.trees; tree++) {
      for (int64_t row = 0; row < walk.rows; row += kLanes) {
        Column column{walk.logits.from(tree * nodes, row), walk.logit_grads.from(tree * nodes, row),
                      walk.leaves.from(tree * leaves, row), nodes};
        Vec grad = visit_any<gate.value, kBackward>(column, 0, walk.depth, walk.root(tree, row));
        if constexpr (kBackward) walk.set_root_grad(tree, row, grad);
      }
    }
  });
}

}  // namespace

void walk_forward(const Walk& walk) { walk.oblivious ? oblivious_forward(walk) : walk_trees<false>(walk); }
void walk_backward(const Walk& walk) { walk.oblivious ? oblivious_backward(walk) : walk_trees<true>(walk); }

}  // namespace nf::NF_VARIANT
