// Full trees, depth first, so that a node's gate stays in registers while its subtrees are visited.
#include "walk.h"

#include "gate_math.h"

namespace nf::NF_VARIANT {
namespace {

// One vector of rows in one tree. Node n has children 2n + 1 and 2n + 2, and the leaves follow the nodes.
struct Column {
  Matrix logits;
  Matrix logit_grads;
  Matrix leaves;
  int64_t nodes;
};

// Backward at one node, from the gradients of its children's reach. Returns the gradient of its own.
NF_INLINE Vec pull_back(Real* logit_grad, const Split<Vec>& gate, Vec reach, Vec left, Vec right) {
  store(logit_grad, reach * gate.slope * (left - right));
  return gate.left * left + gate.right * right;
}

// Where item i of the subtree under `root` lies in the whole tree. Both count breadth first.
NF_INLINE int64_t descendant(int64_t root, int i) {
  int level = 31 - __builtin_clz(i + 1);
  return (root << level) + i;
}

// `visit` for the lowest levels, with no calls, so that the long chains of several gates overlap.
template <Gate kGate, bool kBackward, int kHeight>
NF_INLINE Vec visit_unrolled(const Column column, int64_t root, Vec root_reach) {
  constexpr int kNodes = (1 << kHeight) - 1;
  Split<Vec> gates[kNodes];
  Vec reach[2 * kNodes + 1];
  Vec grads[2 * kNodes + 1];
  reach[0] = root_reach;
  NF_UNROLL
  for (int i = 0; i < kNodes; i++) {
    gates[i] = gate_of<kGate>(load(column.logits[descendant(root, i)]));
    reach[2 * i + 1] = reach[i] * gates[i].left;
    reach[2 * i + 2] = reach[i] * gates[i].right;
  }
  Matrix leaves = column.leaves.from(descendant(root, kNodes) - column.nodes);
  NF_UNROLL
  for (int leaf = 0; leaf <= kNodes; leaf++) {
    if constexpr (kBackward) grads[kNodes + leaf] = load(leaves[leaf]);
    store(leaves[leaf], reach[kNodes + leaf]);
  }
  if constexpr (!kBackward) return Vec{};
  NF_UNROLL
  for (int i = kNodes - 1; i >= 0; i--) {
    grads[i] =
        pull_back(column.logit_grads[descendant(root, i)], gates[i], reach[i], grads[2 * i + 1], grads[2 * i + 2]);
  }
  return grads[0];
}

// Writes the reach of the leaves under `node`. Backward also writes the gradients of the logits there, and
// returns the gradient of the node's own reach.
template <Gate kGate, bool kBackward>
Vec visit(const Column& column, int64_t node, int height, Vec reach) {
  if (height == 3) return visit_unrolled<kGate, kBackward, 3>(column, node, reach);
  if (height == 2) return visit_unrolled<kGate, kBackward, 2>(column, node, reach);
  if (height == 1) return visit_unrolled<kGate, kBackward, 1>(column, node, reach);
  Split<Vec> gate = gate_of<kGate>(load(column.logits[node]));
  Vec left = visit<kGate, kBackward>(column, 2 * node + 1, height - 1, reach * gate.left);
  Vec right = visit<kGate, kBackward>(column, 2 * node + 2, height - 1, reach * gate.right);
  return kBackward ? pull_back(column.logit_grads[node], gate, reach, left, right) : Vec{};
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
        Vec grad = visit<gate.value, kBackward>(column, 0, walk.depth, walk.root(tree, row));
        if constexpr (kBackward) walk.set_root_grad(tree, row, grad);
      }
    }
  });
}

}  // namespace

void walk_forward(const Walk& walk) { walk.oblivious ? oblivious_forward(walk) : walk_trees<false>(walk); }
void walk_backward(const Walk& walk) { walk.oblivious ? oblivious_backward(walk) : walk_trees<true>(walk); }

}  // namespace nf::NF_VARIANT
