// The leaves of a soft axis-aligned tree, which a tile visits from left to right.
#pragma once

#include "axis_splits.h"
#include "products.h"

namespace nf::NF_VARIANT {

struct ForVectors {
  int64_t end;

  template <class Body>
  NF_INLINE void operator()(Body body) const {
    for (int64_t row = 0, last = end; row < last; row += kLanes) body(row);
  }
};

// Forward adds each leaf's reach times its values to `out`. Backward reads `out` as the gradient, adds to that of the
// leaf, and turns its reach into its share. Leaves of several values wait in a batch, for one matrix product.
template <bool kBackward>
class AxisLeaves {
 public:
  AxisLeaves(const AxisTask<Real>& task, ForVectors for_vectors, Matrix out, Matrix scratch)
      : task_(task), width_(task.sizes.width), for_vectors_(for_vectors), all_out_(out), batch_(scratch) {}

  NF_INLINE void begin(const AxisTree& tree) {
    next_ = batch_start_ = tree.first_leaf;
    end_ = tree.end_leaf;
    out_ = all_out_.from(tree.column);
    if (!kBackward && width_ == 1) for_vectors_([sum = batch_[0]](int64_t row) { store(sum + row, Vec{}); });
  }

  // With one value: the gradient, or the tree's own sum, so that rounding does not grow with all trees' leaves.
  NF_INLINE Real* only_line() const { return kBackward ? out_[0] : batch_[0]; }
  NF_INLINE bool can_take_pair() const { return (width_ == 1) & (next_ + 2 <= end_); }
  NF_INLINE int64_t take_pair() { return (next_ += 2) - 2; }

  // False if the tree has no further leaf.
  NF_INLINE bool visit(Real* reach) {
    if (next_ == end_) return false;
    width_ == 1 ? visit_single(next_++, reach) : add_to_batch(reach);
    return true;
  }

  NF_INLINE void end() {
    if (kBackward || width_ > 1) return;
    for_vectors_(
        [out = out_[0], sum = batch_[0]](int64_t row) { store(out + row, load(out + row) + load(sum + row)); });
  }

 private:
  NF_INLINE void visit_single(int64_t leaf, Real* reach) const {
    const Real value = task_.leaves[leaf];
    Real* line = only_line();
    if constexpr (kBackward) {
      Vec sum{};
      for_vectors_([&](int64_t row) {
        const Vec term = load(reach + row) * load(line + row);
        sum += term;
        store(reach + row, term * value);
      });
      if (task_.leaves_grad) task_.leaves_grad[leaf] += total(sum);
    } else {
      for_vectors_([&](int64_t row) { store(line + row, load(line + row) + load(reach + row) * value); });
    }
  }

  void add_to_batch(Real* reach) {
    const int64_t count = smaller(kBatchedLeaves, end_ - batch_start_), rows = for_vectors_.end;
    const Real* values = task_.leaves + batch_start_ * width_;
    if (kBackward && next_ == batch_start_) {
      multiply({values, width_, 1}, out_, batch_, {count, rows, width_}, Write::kOverwrite);
    }
    for_vectors_([line = batch_[next_ - batch_start_], reach](int64_t row) {
      const Vec arriving = load(reach + row);
      if constexpr (kBackward) store(reach + row, arriving * load(line + row));
      store(line + row, arriving);
    });
    if (++next_ < batch_start_ + count) return;
    if constexpr (!kBackward) {
      multiply({values, 1, width_}, batch_, out_, {width_, rows, count}, Write::kAdd);
    } else if (task_.leaves_grad) {
      Real* sums = batch_[kBatchedLeaves];
      multiply_transposed(batch_, out_, {sums, width_}, {count, width_, rows}, Write::kOverwrite);
      for (int64_t i = 0; i < count * width_; i++) task_.leaves_grad[batch_start_ * width_ + i] += sums[i];
    }
    batch_start_ = next_;
  }

  const AxisTask<Real>& task_;
  const int64_t width_;
  const ForVectors for_vectors_;
  const Matrix all_out_, batch_;
  Matrix out_;
  int64_t next_, end_, batch_start_;
};

}  // namespace nf::NF_VARIANT
