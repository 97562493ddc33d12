// One row's way through an oblivious tree, which has one split per level.
//
// A leaf's reach is a product of one factor per level. The lowest four levels give 16 products that every "chunk" of
// 16 leaves shares, and the levels above give each chunk its weight. Levels go by height: the bit of a leaf's number
// that each decides.
#pragma once

#include "cuda/runs.cuh"
#include "cuda/walk.cuh"

namespace nf {

constexpr int kLowLevels = 4;
constexpr int kChunk = 1 << kLowLevels;

// The depths that one compiled kernel takes. Unrolling every loop over levels keeps the gates in registers.
template <class Number, int kShallowest, int kDeepest>
struct Depths {
  using Real = Number;
  static constexpr int kFewestLevels = kShallowest, kLevels = kDeepest;

  NF_INLINE static bool has_level(const Call& call, int height) { return height < kShallowest || height < call.depth; }
};

// Calls body(Depths<...>()).
template <class Body>
void with_depths(DType dtype, int depth, Body body) {
  with_real(dtype, [&](auto real) {
    using Real = decltype(real);
    if (depth <= 4) return body(Depths<Real, 1, 4>());
    if (depth <= 6) return body(Depths<Real, 5, 6>());
    if (depth <= 10) return body(Depths<Real, 7, 10>());
    body(Depths<Real, 11, 16>());
  });
}

// A tree's logits and weight, on their way from memory.
template <class D, class Real = typename D::Real>
struct TreeInputs {
  Fetched<Real, D::kLevels> logits;
  Real weight = 1;

  NF_INLINE void fetch(const Call& call, Mixture in, int64_t row_tree) {
    logits.template fetch<-1, D::kFewestLevels>(in.logits, (row_tree + 1) * call.depth - 1, call.depth);
    if (in.roots.data) weight = static_cast<const Real*>(in.roots.data)[row_tree];
  }
};

template <class D, class Real = typename D::Real>
class Tree {
 public:
  static constexpr int kLevels = D::kLevels;

  // Sums over chunks. A level's gap is the gradient of its `left`, less that of its `right`.
  struct Gradient {
    Real gaps[kLevels] = {};
    Real weight = 0;
  };

  NF_INLINE void open(const Call& call, Mixture in, const TreeInputs<D>& inputs) {
    Real z[kLevels];
    inputs.logits.read(in.logits, z);
    split_all<kLevels>(call.gate, z, gates_);
    weight_ = inputs.weight;
    // A shallower tree is the leftmost corner of a deeper one.
    NF_UNROLL
    for (int h = 0; h < kLevels; h++) {
      if (!D::has_level(call, h)) gates_[h] = {1, 0, 0};
    }
  }

  // The reach of the subtree of kHeight levels that is number `subtree` from the left.
  template <int kHeight>
  NF_INLINE Real reach_of(int subtree) const {
    Real reached = weight_;
    NF_UNROLL
    for (int h = kLevels - 1; h >= kHeight; h--) reached *= towards(h, subtree >> (h - kHeight));
    return reached;
  }

  // Shares `reached` among the 2^(kTop - kBottom) subtrees that lie that many levels further down.
  template <int kTop, int kBottom>
  NF_INLINE void spread(Real reached, Real* reach) const {
    if constexpr (kTop == kBottom) {
      *reach = reached;
    } else {
      spread<kTop - 1, kBottom>(reached * gates_[kTop - 1].left, reach);
      spread<kTop - 1, kBottom>(reached * gates_[kTop - 1].right, reach + (1 << (kTop - 1 - kBottom)));
    }
  }

  // value[l] is the gradient of the reach of the chunk's leaf l.
  NF_INLINE void add_chunk(int chunk, const Real* value, Gradient& gradient) const {
    Real above[kLevels];
    Real reached = weight_;
    NF_UNROLL
    for (int h = kLevels - 1; h >= kLowLevels; h--) {
      above[h] = reached;
      reached *= towards(h, chunk >> (h - kLowLevels));
    }
    Real mean = add_low_gaps<0>(reached, value, gradient.gaps);
    NF_UNROLL
    for (int h = kLowLevels; h < kLevels; h++) {
      int side = chunk >> (h - kLowLevels);
      gradient.gaps[h] += above[h] * (side & 1 ? -mean : mean);
      mean *= towards(h, side);
    }
    gradient.weight += mean;
  }

  NF_INLINE Real slope(int height) const { return gates_[height].slope; }

 private:
  NF_INLINE Real towards(int height, int side) const { return side & 1 ? gates_[height].right : gates_[height].left; }

  // The mean by reach of the values of a chunk's subtrees of kHeight levels, within the first one of kTop levels.
  template <int kHeight, int kTop = kLowLevels>
  NF_INLINE Real mean_of(const Real* value) const {
    if constexpr (kTop == kHeight) {
      return *value;
    } else {
      return gates_[kTop - 1].left * mean_of<kHeight, kTop - 1>(value) +
             gates_[kTop - 1].right * mean_of<kHeight, kTop - 1>(value + (1 << (kTop - 1 - kHeight)));
    }
  }

  // Takes the values of a chunk's subtrees of kHeight levels, and returns that of the chunk.
  template <int kHeight>
  NF_INLINE Real add_low_gaps(Real reached, const Real* value, Real* gaps) const {
    if constexpr (kHeight == kLowLevels) {
      return *value;
    } else {
      constexpr int kNodes = kChunk >> (kHeight + 1);
      Real mean[kNodes], gap[kNodes];
      NF_UNROLL
      for (int i = 0; i < kNodes; i++) {
        mean[i] = mean_of<kHeight, kHeight + 1>(value + 2 * i);
        gap[i] = value[2 * i] - value[2 * i + 1];
      }
      gaps[kHeight] += reached * mean_of<kHeight + 1>(gap);
      return add_low_gaps<kHeight + 1>(reached, mean, gaps);
    }
  }

  Real weight_;
  Split<Real> gates_[kLevels];
};

}  // namespace nf
