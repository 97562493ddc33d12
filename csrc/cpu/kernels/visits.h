// The nodes and leaves that some (row, tree) pairs reach, found level by level.
//
// A visit is a row at a node or a leaf, and a level is a list of them: first all who came from the left, then all from
// the right, so that those of one node stay together. A child is visited if its gate is not zero. In backward, it is
// also visited if its parent's logit has a gradient, which needs the values of both children. That is all that tells
// hard gates from soft ones: beside a hard gate's path there are D side paths, whose reach is zero.
#pragma once

#include "cpu/pools.h"
#include "masks.h"
#include "matrix.h"

namespace nf::NF_VARIANT {

// One level's part of each list. It starts on a vector, and its last vector is padded with harmless visits.
struct Level {
  int64_t count;
  int64_t from_left;
  Integer* row;
  Integer* place;  // among this level's nodes in all trees, and so a leaf's line in `leaves`
  Integer* line;   // of a node in `weight`
  Real* reach;
  Real* left;
  Real* right;
  Real* pull;  // reach * slope, if the logits' gradients are wanted

  NF_INLINE Mask goes(const Real* side, int64_t at) const {
    return (nonzero(load(side + at)) | nonzero(load(pull + at))) & first_lanes(count - at);
  }
};

NF_INLINE IntVec& integers(Integer* list) { return *reinterpret_cast<IntVec*>(list); }

struct Pair {
  int64_t row;
  int64_t tree;
};

class Visits {
 public:
  Visits(const Task<Real>& task, bool pulls);

  // Takes `count` pairs down their trees, as many at a time as the lists hold. next(pair) steps to the following one,
  // and arrive() is called after each batch. It gives up, and returns false, rather than pass `most` visits.
  template <class Next, class Arrive>
  bool descend(Pair first, int64_t count, int64_t most, Next next, Arrive arrive) {
    remaining_ = most;
    for (int64_t batch = rules::kFirstPairs; count > 0;) {
      batch = smaller(batch, count);
      Pair pair = first;
      for (int64_t i = 0; i < batch; i++, pair = next(pair)) start(i, pair);
      int64_t used = fill_levels(batch);
      if (remaining_ < 0) return false;
      if (used <= capacity_) {
        arrive();
        first = pair;
        count -= batch;
      }
      // The lists should end up half full.
      batch = used > capacity_ ? (batch + 3) / 4 : smaller(batch * capacity_ / (2 * used) + 1, rules::kMostPairs);
    }
    return true;
  }

  Level& operator[](int level) { return levels_[level]; }

 private:
  static constexpr int kMostLevels = 17;

  NF_INLINE void start(int64_t at, Pair pair) {
    const Real* weights = task_.values.tree_weights;
    levels_[0].row[at] = pair.row;
    levels_[0].place[at] = pair.tree;
    levels_[0].reach[at] = weights ? scale_ * weights[pair.row * task_.forest.trees() + pair.tree] : scale_;
  }

  // Returns the length of list that it took, or more than there is.
  int64_t fill_levels(int64_t roots);
  void find_logits(const Level& level, int number) const;
  int64_t apply_gates(const Level& level) const;

  const Task<Real>& task_;
  const bool pulls_;
  const Real scale_;
  const int64_t capacity_;
  int64_t remaining_ = 0;
  Level levels_[kMostLevels];
};

}  // namespace nf::NF_VARIANT
