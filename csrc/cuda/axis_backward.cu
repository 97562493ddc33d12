// The gradients of soft axis-aligned trees, in one walk that goes depth first.
//
// Call a subtree's `worth` the sum over its leaves of reach * (grad . leaf). A split's logit then has the gradient
// right * worth(left child) - left * worth(right child), with no division. The stack holds one number for each row
// and level: the right child's reach while the walk is on the left, and then the left child's worth.
#include "cuda/axis_walk.cuh"

namespace nf {
namespace {

// Sums over a warp's lanes. Each waits in shared memory until there is one for every lane to add up, which takes a
// third of the instructions of shuffling, and keeps the walk from waiting.
template <class Real>
class WarpSums {
 public:
  static constexpr int kPitch = 32 + kLaneRows<Real>;  // keeps the lanes' loads in different banks
  static constexpr int kBytes = 32 * kPitch * sizeof(Real);

  NF_INLINE explicit WarpSums(char* memory) : terms_(reinterpret_cast<Real*>(memory)) {}

  // Sets *sum, by the time that `finish` returns.
  NF_INLINE void add(Real term, Real* sum) {
    terms_[count_ * kPitch + lane()] = term;
    if (count_ == lane()) own_ = sum;
    if (++count_ == 32) finish();
  }

  NF_INLINE void finish() {
    __syncwarp();
    if (lane() < count_) {
      LaneRows<Real> sums = {};
      NF_UNROLL
      for (int first = 0; first < 32; first += kLaneRows<Real>) {
        LaneRows<Real> run = aligned_as<LaneRows<Real>>(terms_ + lane() * kPitch + first);
        NF_UNROLL
        for (int i = 0; i < kLaneRows<Real>; i++) sums.at[i] += run.at[i];
      }
      *own_ = dot(sums, filled(Real(1)));
    }
    __syncwarp();
    count_ = 0;
  }

 private:
  static NF_INLINE int lane() { return threadIdx.x % 32; }

  Real *terms_, *own_ = nullptr;
  int count_ = 0;
};

// Where a launch puts its sums, or null. Those of x are [tile, part, feature, row], and the others [tile, ...].
template <class Real>
struct PartialGradients {
  Real *x, *threshold, *sharpness, *leaves;
};

constexpr int kLevelBytes = 32 * (16 + sizeof(int));

template <class Real>
class GradientWalk {
 public:
  NF_INLINE GradientWalk(const SoftWarps& warps, const AxisTables<Real>& tables, int64_t tile, Real* x, Real* grad,
                         const PartialGradients<Real>& grads)
      : tables_(tables),
        grads_(grads),
        first_split_(tile * tables.split_count),
        first_leaf_(tile * (tables.split_count + tables.trees)),
        x_(x, tile, tables.features),
        grad_(grad, tile, tables.outputs),
        dx_(grads.x ? grads.x : x, grads.x ? warps.number() : 0, tables.features),
        stack_(reinterpret_cast<Real*>(warps.stack()), 0, 0),
        marks_(reinterpret_cast<int*>(warps.stack() + int64_t(tables.depth) * 32 * 16) + threadIdx.x % 32),
        sums_(warps.fixed_memory()) {
    if (grads.x) dx_.clear(tables.features);
  }

  // Splits and leaves are met in the order of their numbers, so counting them keeps the walk within its tree, and
  // ends it, whatever the tables hold.
  NF_INLINE void walk(int tree) {
    AxisSpan span = tables_.span(tree);
    int next_split = span.first, next_leaf = span.first + tree, level = 0;
    LaneRows<Real> reach = filled(Real(1));
    for (bool is_split = true;;) {
      while (is_split && next_split < span.end && level < tables_.depth) {
        const AxisSplit& entry = tables_.splits[next_split];
        is_split = entry.children[0] >= 0;
        int own_mark = 2 * next_split + (entry.children[1] >= 0);
        evaluate(next_split++);
        mark(level) = own_mark;
        stack_[level++] = times(reach, sides_.right);
        reach = times(reach, sides_.left);
      }
      LaneRows<Real> worth = visit_leaf(next_leaf++, span.column, reach);
      int above = 0;
      while (level > 0 && (above = mark(level - 1)) < 0) worth = leave_split(~above / 2, stack_[--level], worth);
      if (level == 0) return;
      reach = stack_[level - 1];
      stack_[level - 1] = worth;
      mark(level - 1) = ~above;
      is_split = above % 2;
    }
  }

  NF_INLINE void finish() { sums_.finish(); }

 private:
  // Twice a split's number, plus one if its right child is a split. It is inverted once the walk has gone right.
  NF_INLINE int& mark(int level) const { return marks_[int64_t(level) * 32]; }

  NF_INLINE void evaluate(int number) {
    split_ = tables_.soft_split(number);
    sides_ = tables_.sides(split_, LaneRows<Real>(x_[split_.feature]));
  }

  NF_INLINE LaneRows<Real> visit_leaf(int leaf, int column, const LaneRows<Real>& reach) {
    const Real* values = tables_.values_of(leaf);
    int64_t first_sum = (first_leaf_ + leaf) * tables_.width;
    LaneRows<Real> value = {};
    NF_KEEP_LOOP
    for (int output = 0; output < tables_.width; output++) {
      LaneRows<Real> grad = grad_[column + output];
      Real own = values[output];
      NF_UNROLL
      for (int i = 0; i < kLaneRows<Real>; i++) value.at[i] += grad.at[i] * own;
      if (grads_.leaves) sums_.add(dot(reach, grad), grads_.leaves + first_sum + output);
    }
    return times(value, reach);
  }

  // Gives the split's worth.
  NF_INLINE LaneRows<Real> leave_split(int number, LaneRows<Real> on_left, LaneRows<Real> on_right) {
    if (number != split_.number) evaluate(number);
    LaneRows<Real> dlogit, worth;
    NF_UNROLL
    for (int i = 0; i < kLaneRows<Real>; i++) {
      Real gain = sides_.right.at[i] * on_left.at[i] - sides_.left.at[i] * on_right.at[i];
      dlogit.at[i] = fabs(sides_.logit.at[i]) == Real(INFINITY) ? Real(0) : gain;
      worth.at[i] = on_left.at[i] + on_right.at[i];
    }
    Real sharpness = split_.is_hard ? Real(0) : split_.sharpness;
    if (grads_.x) {
      LaneRows<Real> dx = dx_[split_.feature];
      NF_UNROLL
      for (int i = 0; i < kLaneRows<Real>; i++) dx.at[i] -= sharpness * dlogit.at[i];
      dx_[split_.feature] = dx;
    }
    if (grads_.threshold) sums_.add(dot(dlogit, filled(sharpness)), grads_.threshold + first_split_ + number);
    if (grads_.sharpness) sums_.add(dot(dlogit, sides_.distance), grads_.sharpness + first_split_ + number);
    return worth;
  }

  const AxisTables<Real>& tables_;
  const PartialGradients<Real>& grads_;
  int64_t first_split_, first_leaf_;  // of this tile's sums
  LaneTile<Real> x_, grad_, dx_, stack_;
  int* marks_;
  WarpSums<Real> sums_;
  SoftSplit<Real> split_ = {};  // the latest that was evaluated
  Sides<Real> sides_ = {};
};

template <class Real>
__global__ void __launch_bounds__(32 * kAxisWarps, kAxisGradientWarps / kAxisWarps)
    axis_gradient_kernel(SoftWarps warps, AxisTables<Real> tables, Real* x, Real* grad, PartialGradients<Real> grads) {
  if (!warps.has_work()) return;
  int64_t tile = warps.number();
  int part = int(take_digit(tile, warps.parts.parts));
  GradientWalk<Real> walk(warps, tables, tile, x, grad, grads);
  for (int tree = part; tree < tables.trees; tree += int(warps.parts.parts)) walk.walk(tree);
  walk.finish();
}

template <class Real>
void find_gradients(Buffer grad, AxisForest in, AxisGradients grads, AxisSizes sizes, Scratch& scratch, Stream stream) {
  AxisTables<Real> tables(in, sizes);
  Real* x = as_tiles<Real>(in.x, sizes.rows, sizes.features, scratch, stream);
  Real* grad_tiles = as_tiles<Real>(grad, sizes.rows, sizes.outputs, scratch, stream);
  int64_t tiles = count_tiles<Real>(sizes.rows), leaves = sizes.splits + sizes.trees;
  AxisWork work{tiles * kTileRows<Real>, sizes.trees, leaves, grads.x.data ? sizes.features : 0, sizes.depth};
  Parts parts = axis_parts(work, tiles, kAxisGradientWarps, stream);
  SoftWarps warps(tiles, parts, WarpSums<Real>::kBytes, sizes.depth * kLevelBytes, scratch, stream);
  auto over_tiles = [&](Buffer out, int64_t count, auto fill) {
    sum_in_parts<Real>(out, count, tiles, scratch, stream, [&](Buffer sums) { fill(sums.as<Real>()); });
  };
  over_tiles(grads.threshold, sizes.splits, [&](Real* dthreshold) {
    over_tiles(grads.sharpness, sizes.splits, [&](Real* dsharpness) {
      over_tiles(grads.leaves, leaves * sizes.width, [&](Real* dleaves) {
        sum_in_tiles<Real>(grads.x, sizes.rows, sizes.features, parts.parts, scratch, stream, [&](Real* dx) {
          warps.start(axis_gradient_kernel<Real>, stream, tables, x, grad_tiles,
                      PartialGradients<Real>{dx, dthreshold, dsharpness, dleaves});
        });
      });
    });
  });
}

}  // namespace

void axis_backward(Buffer grad, AxisForest in, AxisGradients grads, AxisSizes sizes, Scratch scratch, Stream stream) {
  with_real(in.leaves.dtype,
            [&](auto real) { find_gradients<decltype(real)>(grad, in, grads, sizes, scratch, stream); });
}

}  // namespace nf
