// The staged tier's walk, from logits in memory to reach in registers, and back to the logits' gradient.
//
// A lane holds eight slots. A "team" of up to eight lanes walks one subtree, or one lane walks two or four shallow
// trees. Neighbouring teams take neighbouring subtrees. Every lane stays to the end, because the walk shuffles.
#pragma once

#include <climits>

#include "cuda/runs.cuh"
#include "cuda/walk.cuh"

namespace nf {

constexpr int kLaneLevels = 3;
constexpr int kLaneSlots = 1 << kLaneLevels;

struct Subtrees {
  Call call;
  int64_t nodes;  // per tree in logits
  int levels;
  int team_bits;     // log2 of the lanes in a team
  int subtree_bits;  // log2 of the subtrees in a tree
  int64_t per_head, per_row;

  Subtrees(Call call, int64_t nodes) : call(call), nodes(nodes), levels(walked_levels(call.depth)) {
    team_bits = levels > kLaneLevels ? levels - kLaneLevels : 0;
    subtree_bits = call.depth - levels;
    per_head = call.trees << subtree_bits;
    per_row = call.heads * per_head;
  }
  explicit Subtrees(Call call) : Subtrees(call, (int64_t(1) << call.depth) - 1) {}
};

// Shared memory that gives each lane two slots in every 64 of its warp, in place of N neighbouring ones.
template <class Value, int N>
struct Deck {
  Run<Value, N> hands[kThreads];

  NF_INLINE void put(const Value* values) {
    __syncwarp();
    store_runs<N, 1>(hands[threadIdx.x].at, {0, 0, 1}, values);
    __syncwarp();
  }
  NF_INLINE void deal(Value* values) const {
    int lane = threadIdx.x % 32;
    load_runs<2, N / 2>(reinterpret_cast<const Value*>(hands + (threadIdx.x - lane)), {2 * lane, 64, N / 2}, values);
  }
};

// One lane's way through logits of type T. It holds kSlots slots of each of kTrees subtrees at a time.
template <class T, int kSlots, bool kGrad>
class Walker {
 public:
  using Real = RealOf<T>;
  static constexpr int kTrees = kLaneSlots / kSlots;

  // Subtrees are counted over all rows. The lane's first is `subtree`, those that it holds with it are `apart`, and
  // each walk moves them all on by `step`, which is whole trees. With kGrad, a warp's subtrees must be neighbours.
  NF_INLINE Walker(const Subtrees& all, Mixture in, Mixture grads, int64_t subtree, int64_t apart, int64_t step,
                   bool has_work)
      : all_(all), in_(in), grads_(grads), subtree_(subtree), apart_(apart), step_(step) {
    int position = int(subtree & ((1 << subtree_bits()) - 1)) << all.levels | place() * kSlots;
    int below = kTrees > 1 ? kSlots : position + (1 << all.call.depth);  // as node_in_slot counts
    nodes_[0] = node_in_slot(position | (place() == 0), all.call.depth);
    NF_UNROLL
    for (int h = 0; h < kLevels; h++) nodes_[1 << h] = (below >> (h + 1)) - 1;

    int64_t tree = (subtree >> subtree_bits()) * all.nodes;
    int64_t written = tree;
    if constexpr (kGrad && kTrees == 1) {
      written = __shfl_sync(kAllLanes, tree, 0);
      room_ = all.call.rows * all.call.heads * all.call.trees * all.nodes - written;
      int offsets[kSlots];
      NF_UNROLL
      for (int i = 0; i < kSlots; i++) {
        bool exists = has_work && (i > 0 || place() > 0);
        offsets[i] = exists ? int(tree - written) + level_start(i) + along_level(i) : INT_MAX;
      }
      deck<int>().put(offsets);
    }
    tree_ = static_cast<const T*>(in.logits.data) + tree;
    written_ = static_cast<T*>(grads.logits.data) + written;
  }

  // Of the first leaf that this lane holds of a subtree.
  NF_INLINE int64_t leaf_number(int64_t subtree) const { return (subtree << all_.levels) + place() * kSlots; }

  // Starts the loads for the next walk, in which the first `live` subtrees exist. The others touch no memory.
  NF_INLINE void fetch(int live) {
    live_ = live;
    NF_UNROLL
    for (int i = 0; i < kLaneSlots; i++) {
      logits_[i] = i / kSlots < live ? *node_of(tree_, i / kSlots, i % kSlots) : T{};
    }
    NF_UNROLL
    for (int k = 0; k < kTrees; k++) weights_[k] = 1;
    if (!in_.roots.data) return;
    NF_UNROLL
    for (int k = 0; k < kTrees; k++) {
      if (k < live) weights_[k] = *root_of(in_.roots, k);
    }
  }

  // Fills reach[kLaneSlots]. With kGrad, find_values(value) turns as many zeros into its gradient.
  template <class FindValues = int>
  NF_INLINE void walk_and_move_on(Real* reach, FindValues find_values = {}) {
    Real z[kLaneSlots], value[kLaneSlots] = {}, dz[kLaneSlots], dweights[kTrees];
    Split<Real> splits[kLaneSlots];
    NF_UNROLL
    for (int i = 0; i < kLaneSlots; i++) z[i] = Real(logits_[i]);
    split_all<kLaneSlots>(all_.call.gate, z, splits);
    if constexpr (kGrad) find_values(value);  // not before the gates, which need the registers

    NF_UNROLL
    for (int k = 0; k < kTrees; k++) {
      auto root = [&](int, Real gradient) {
        dweights[k] = gradient;
        return weights_[k];
      };
      int at = k * kSlots;
      walk<kSlots, kLanes, kGrad>(splits + at, value + at, kLevels + team_bits(), root, reach + at, dz + at);
    }
    if constexpr (kGrad) {
      if (grads_.roots.data) store_root_gradients(dweights);
      if (grads_.logits.data) store_logit_gradients(dz);
    }

    int64_t logits_step = (step_ >> subtree_bits()) * all_.nodes;
    subtree_ += step_;
    tree_ += logits_step;
    written_ += logits_step;
    room_ -= logits_step;
  }

 private:
  static constexpr int kLevels = kSlots == 2 ? 1 : kSlots == 4 ? 2 : 3;
  static constexpr int kLanes = kTrees > 1 ? 1 : 1 << (kSubtreeDepth - kLaneLevels);

  // The mask changes nothing, but shows the compiler that the walk never ends inside a lane.
  NF_INLINE int team_bits() const { return kTrees > 1 ? 0 : all_.team_bits & 3; }
  NF_INLINE int subtree_bits() const { return kTrees > 1 ? 0 : all_.subtree_bits; }
  NF_INLINE int place() const { return threadIdx.x & ((1 << team_bits()) - 1); }

  // A lane's slots on one level are neighbouring nodes, and so share an address register.
  NF_INLINE int level_start(int slot) const { return nodes_[slot & -slot]; }
  NF_INLINE static int along_level(int slot) { return slot ? slot / (2 * (slot & -slot)) : 0; }

  template <class Element>
  NF_INLINE Element* node_of(Element* tree, int k, int slot) const {
    return tree + k * apart_ * all_.nodes + level_start(slot) + along_level(slot);
  }
  NF_INLINE Real* root_of(Buffer roots, int k) const { return static_cast<Real*>(roots.data) + subtree_ + k * apart_; }

  template <class Value>
  NF_INLINE static Deck<Value, kSlots>& deck() {
    __shared__ Deck<Value, kSlots> deck;
    return deck;
  }

  NF_INLINE void store_root_gradients(const Real* dweights) const {
    NF_UNROLL
    for (int k = 0; k < kTrees; k++) {
      if (k < live_ && place() == 0) *root_of(grads_.roots, k) = dweights[k];
    }
  }

  NF_INLINE void store_logit_gradients(Real* dz) const {
    if constexpr (kTrees > 1) {
      NF_UNROLL
      for (int i = 0; i < kLaneSlots; i++) {
        if (i % kSlots > 0 && i / kSlots < live_) *node_of(written_, i / kSlots, i % kSlots) = T(dz[i]);
      }
    } else {
      // Straight from the slots, each store would fill a quarter of every sector that it touches.
      int offsets[kSlots];
      deck<Real>().put(dz);
      deck<Real>().deal(dz);
      deck<int>().deal(offsets);
      int room = int(max(int64_t(0), min(room_, int64_t(INT_MAX))));
      NF_UNROLL
      for (int i = 0; i < kSlots; i++) {
        if (offsets[i] < room) written_[offsets[i]] = T(dz[i]);
      }
    }
  }

  const Subtrees& all_;
  Mixture in_, grads_;
  int64_t subtree_, apart_, step_;
  const T* tree_;
  T* written_;         // the gradient of this lane's tree, or where slots are dealt of lane 0's
  int64_t room_ = 0;   // from written_ to the end of its tensor
  int nodes_[kSlots];  // in the tree, for slot 0 and the first slot of each level
  int live_;
  T logits_[kLaneSlots];
  Real weights_[kTrees];
};

}  // namespace nf
