// Oblivious trees: one gate per level, applied in place to the leaves' lines.
//
// A node lives in the line of its leftmost leaf, so its children are that line and the one `half` further on.
#include "gate_math.h"
#include "walk.h"

namespace nf::NF_VARIANT {
namespace {

constexpr int kMaxDepth = 16;

// From the leaves up: each pair of children becomes their mix by the gate, and their difference.
NF_INLINE void mix_level(Matrix lines, int64_t leaves, int64_t half, const Split<Vec>& gate) {
  for (int64_t node = 0; node < leaves; node += 2 * half) {
    Vec left = load(lines[node]);
    Vec right = load(lines[node + half]);
    store(lines[node], gate.left * left + gate.right * right);
    store(lines[node + half], left - right);
  }
}

// From the root down: each node's reach is split between its children. Returns the sum of reach times the
// differences that mix_level left behind.
template <bool kBackward>
NF_INLINE Vec split_level(Matrix lines, int64_t leaves, int64_t half, const Split<Vec>& gate) {
  Vec sum{};
  for (int64_t node = 0; node < leaves; node += 2 * half) {
    Vec reach = load(lines[node]);
    if constexpr (kBackward) sum += reach * load(lines[node + half]);
    store(lines[node], reach * gate.left);
    store(lines[node + half], reach * gate.right);
  }
  return sum;
}

template <bool kBackward>
void walk_column(const Walk& walk, int64_t tree, int64_t row) {
  int64_t leaves = int64_t{1} << walk.depth;
  Matrix logits = walk.logits.from(tree * walk.depth, row);
  Matrix logit_grads = walk.logit_grads.from(tree * walk.depth, row);
  Matrix lines = walk.leaves.from(tree * leaves, row);
  Vec root = walk.root(tree, row);

  Split<Vec> gates[kMaxDepth];
  with_gate(walk.gate, [&](auto gate) {
    for (int level = 0; level < walk.depth; level++) gates[level] = gate_of<gate.value>(load(logits[level]));
  });
  if constexpr (kBackward) {
    for (int level = walk.depth - 1; level >= 0; level--) {
      mix_level(lines, leaves, leaves >> (level + 1), Split<Vec>(gates[level]));
    }
    walk.set_root_grad(tree, row, load(lines[0]));
  }
  store(lines[0], root);
  for (int level = 0; level < walk.depth; level++) {
    Split<Vec> gate = gates[level];
    Vec sum = split_level<kBackward>(lines, leaves, leaves >> (level + 1), gate);
    if constexpr (kBackward) store(logit_grads[level], gate.slope * sum);
  }
}

template <bool kBackward>
void walk_trees(const Walk& walk) {
  for (int64_t tree = 0; tree < walk.trees; tree++) {
    for (int64_t row = 0; row < walk.rows; row += kLanes) walk_column<kBackward>(walk, tree, row);
  }
}

}  // namespace

void oblivious_forward(const Walk& walk) { walk_trees<false>(walk); }
void oblivious_backward(const Walk& walk) { walk_trees<true>(walk); }

}  // namespace nf::NF_VARIANT
