// What the walks over axis-aligned trees share: the tables, the splits, and a warp's rows, trees and stack.
#pragma once

#include "axis_trees.h"
#include "cuda/axis.h"
#include "cuda/axis_tiles.cuh"
#include "cuda/walk.cuh"

namespace nf {

// `index` if it is from 0 to `last`, and otherwise `last`.
NF_INLINE int bounded(int index, int last) { return int(min(unsigned(index), unsigned(last))); }

// What a soft walk needs of a split.
template <class Real>
struct SoftSplit {
  int number, feature;
  Real threshold, sharpness;
  bool is_hard;
};

template <class Real>
struct Sides {
  LaneRows<Real> left, right;
  LaneRows<Real> logit;     // infinite for a row that the split treats as hard
  LaneRows<Real> distance;  // from x up to the threshold, or 0 for such a row
};

// A caller can overwrite the tables, so whatever is read from them is bounded before it is used as an index.
template <class Real>
struct AxisTables {
  const AxisSplit* splits;
  const AxisSpan* spans;
  const int32_t* categories;
  const Real *threshold, *sharpness, *leaves;
  int features, trees, split_count, words, depth, width, outputs;

  AxisTables(const AxisForest& in, const AxisSizes& sizes)
      : splits(in.splits.as<AxisSplit>()),
        spans(in.spans.as<AxisSpan>()),
        categories(in.categories.as<int32_t>()),
        threshold(in.threshold.as<Real>()),
        sharpness(in.sharpness.as<Real>()),
        leaves(in.leaves.as<Real>()),
        features(int(sizes.features)),
        trees(int(sizes.trees)),
        split_count(sizes.features && sizes.depth ? int(sizes.splits) : 0),
        words(int(sizes.words)),
        depth(int(sizes.depth)),
        width(int(sizes.width)),
        outputs(int(sizes.outputs)) {
    if (std::max({sizes.features, sizes.words, sizes.outputs}) > INT32_MAX || sizes.splits + sizes.trees > 1 << 30) {
      throw std::length_error("neuroforest: the trees are too large for the CUDA kernels");
    }
  }

  NF_INLINE AxisSpan span(int tree) const {
    int end = bounded(spans[tree].end, split_count);
    return {bounded(spans[tree].first, end), end, bounded(spans[tree].column, outputs - width)};
  }
  NF_INLINE int feature(int split) const { return bounded(splits[split].feature, features - 1); }
  NF_INLINE int leaf_of(int child) const { return bounded(~child, split_count + trees - 1); }
  NF_INLINE const Real* values_of(int leaf) const { return leaves + int64_t(leaf) * width; }

  NF_INLINE bool is_listed(int offset, Real x) const {
    if (offset >= words || !(x >= 0 && x < Real(1 << 30))) return false;
    int word = int(x) / 32;
    return word < min(categories[offset], words - offset - 1) && categories[offset + 1 + word] >> int(x) % 32 & 1;
  }

  // Only a category takes a branch, or the loads of the arguments would be put off until x has come.
  NF_INLINE bool goes_left(Real x, Real limit, int offset, bool gap_left) const {
    return ((offset < 0) & (x <= limit)) | ((x != x) & gap_left) | (offset >= 0 && is_listed(offset, x));
  }

  NF_INLINE SoftSplit<Real> soft_split(int split) const {
    Real limit = threshold[split], factor = sharpness[split];
    bool is_hard = (splits[split].categories >= 0) | (fabs(limit) == Real(INFINITY)) | (factor == Real(INFINITY));
    return {split, feature(split), limit, factor, is_hard};
  }

  NF_INLINE Sides<Real> sides(const SoftSplit<Real>& node, const LaneRows<Real>& x) const {
    Sides<Real> sides;
    Real all = 0;
    NF_UNROLL
    for (int i = 0; i < kLaneRows<Real>; i++) {
      sides.distance.at[i] = node.threshold - x.at[i];
      sides.logit.at[i] = node.sharpness * sides.distance.at[i];
      all += x.at[i];
    }
    if (node.is_hard || !isfinite(all)) {
      int offset = splits[node.number].categories;
      bool gap_left = splits[node.number].gap_left > 0;
      NF_UNROLL
      for (int i = 0; i < kLaneRows<Real>; i++) {
        Real saturated = goes_left(x.at[i], node.threshold, offset, gap_left) ? Real(INFINITY) : Real(-INFINITY);
        if (!node.is_hard & isfinite(x.at[i])) continue;
        sides.distance.at[i] = 0;
        sides.logit.at[i] = saturated;
      }
    }
    NF_UNROLL
    for (int i = 0; i < kLaneRows<Real>; i++) {
      // The gate has a floor on its left side only. A floor would not do here, as the distance can be of any size.
      Split<Real> gate = split<Gate::kSigmoid, DeviceMath<Real>>(Real(fabs(sides.logit.at[i])));
      sides.left.at[i] = sides.logit.at[i] < 0 ? gate.right : gate.left;
      sides.right.at[i] = sides.logit.at[i] < 0 ? gate.left : gate.right;
    }
    return sides;
  }
};

// In a soft walk a warp takes one tile of rows through a part of the trees, so all its lanes visit the same split.
// Its stack is in shared memory unless the trees are too deep for that.
class SoftWarps {
 public:
  SoftWarps(int64_t tiles, Parts parts, int fixed_bytes, int64_t stack_bytes, Scratch& scratch, Stream stream)
      : parts(parts), count_(tiles * parts.parts), stack_bytes_(stack_bytes), fixed_bytes_(fixed_bytes) {
    if (!axis_stacks_fit(fixed_bytes + stack_bytes, stream)) stacks_ = scratch.take<char>(count_ * stack_bytes);
    shared_bytes_ = fixed_bytes + (stacks_ ? 0 : int(stack_bytes));
  }

  template <class Kernel, class... Arguments>
  void start(Kernel kernel, Stream stream, Arguments... arguments) const {
    launch(kernel, dim3(unsigned(divide_up<int64_t>(count_, kAxisWarps))), dim3(32 * kAxisWarps),
           kAxisWarps * shared_bytes_, stream, *this, arguments...);
  }

  // tile * parts + part, so that a block's warps read the same rows.
  NF_INLINE int64_t number() const { return int64_t(blockIdx.x) * kAxisWarps + threadIdx.x / 32; }
  NF_INLINE bool has_work() const { return number() < count_; }
  NF_INLINE char* fixed_memory() const { return shared_memory() + threadIdx.x / 32 * shared_bytes_; }
  NF_INLINE char* stack() const { return stacks_ ? stacks_ + number() * stack_bytes_ : fixed_memory() + fixed_bytes_; }

  Parts parts;

 private:
  int64_t count_, stack_bytes_;
  int fixed_bytes_, shared_bytes_;
  char* stacks_ = nullptr;
};

}  // namespace nf
