// The walk: leaf probabilities and logit gradients of up to six tree levels, in registers.
//
// Nodes are numbered in order, left to right, with slot 0 spare. The lowest level is then the odd slots, the even
// slots are a tree one level shorter, and several trees side by side behave the same way. A thread holds N
// neighbouring slots, and kLanes neighbouring lanes continue them.
#pragma once

#include "cuda/forest.h"
#include "cuda/launch.cuh"

namespace nf {

template <class Real>
struct DeviceMath;

template <>
struct DeviceMath<float> {
  using Scalar = float;
  static NF_INLINE float splat(float v) { return v; }
  static NF_INLINE float odds(float z) { return fast_exp2(min_keeping_nan(z * -1.44269504f, 100.f)); }
  static NF_INLINE float reciprocal(float v) { return fast_reciprocal(v); }
  static NF_INLINE float sqrt(float v) { return fast_sqrt(v); }
};

template <>
struct DeviceMath<double> {
  using Scalar = double;
  static NF_INLINE double splat(double v) { return v; }
  static NF_INLINE double odds(double z) { return exp(z < -690. ? 690. : -z); }
  static NF_INLINE double reciprocal(double v) { return 1 / v; }
  static NF_INLINE double sqrt(double v) { return ::sqrt(v); }
};

template <int N, class Real>
NF_INLINE void split_all(Gate gate, const Real* z, Split<Real>* splits) {
  with_gate(gate, [&](auto tag) {
    NF_UNROLL
    for (int i = 0; i < N; i++) splits[i] = split<decltype(tag)::value, DeviceMath<Real>>(z[i]);
  });
}

__host__ __device__ constexpr int walked_levels(int depth) { return depth < kSubtreeDepth ? depth : kSubtreeDepth; }

// The breadth-first number of the node in slot `position`, which is above 0, of a whole tree.
NF_INLINE int node_in_slot(int position, int depth) { return ((position + (1 << depth)) >> __ffs(position)) - 1; }

// The levels that span lanes. Each lane brings the split in its first slot, and gets its own reach.
template <int kStride, int kLanes, bool kGrad, class Real, class Root>
NF_INLINE Real walk_lanes(Split<Real> own, Real value, int levels, Root root, Real& dz) {
  if constexpr (kStride < kLanes) {
    if (levels > 0) {
      int lane = threadIdx.x % kLanes;
      int owner = (lane & ~(2 * kStride - 1)) | kStride;
      bool is_right = lane & kStride;
      Real left = __shfl_sync(kAllLanes, own.left, owner, kLanes);
      Real right = __shfl_sync(kAllLanes, own.right, owner, kLanes);
      Real other = kGrad ? __shfl_xor_sync(kAllLanes, value, kStride) : Real(0);
      Real on_left = is_right ? other : value;
      Real on_right = is_right ? value : other;
      Real above = walk_lanes<2 * kStride, kLanes, kGrad>(own, left * on_left + right * on_right, levels - 1, root, dz);
      if (kGrad && lane == owner) dz = above * own.slope * (on_left - on_right);
      return above * (is_right ? right : left);
    }
  }
  dz = 0;
  return root(0, value);
}

// value[l] is the gradient of leaf l's reach, and is read only with kGrad. `levels` is the same in a whole warp.
// root(slot, gradient) gives the weight of the tree that holds this thread's `slot`, and takes that weight's gradient.
template <int N, int kLanes, bool kGrad, int kSpacing = 1, class Real, class Root>
NF_INLINE void walk(const Split<Real>* splits, const Real* value, int levels, Root root, Real* reach, Real* dz) {
  if constexpr (N == 1) {
    reach[0] = walk_lanes<1, kLanes, kGrad>(splits[0], value[0], levels, root, dz[0]);
  } else if (kSpacing > 1 && levels == 0) {
    NF_UNROLL
    for (int i = 0; i < N; i++) {
      reach[i] = root(i * kSpacing, value[i]);
      dz[i] = 0;
    }
  } else {
    Real mean[N / 2], gap[N / 2], above[N / 2], dupper[N / 2];
    NF_UNROLL
    for (int i = 0; i < N / 2; i++) {
      Split<Real> node = splits[(2 * i + 1) * kSpacing];
      mean[i] = kGrad ? node.left * value[2 * i] + node.right * value[2 * i + 1] : Real(0);
      gap[i] = kGrad ? node.slope * (value[2 * i] - value[2 * i + 1]) : Real(0);
    }
    walk<N / 2, kLanes, kGrad, 2 * kSpacing>(splits, mean, levels - 1, root, above, dupper);
    NF_UNROLL
    for (int i = 0; i < N / 2; i++) {
      Split<Real> node = splits[(2 * i + 1) * kSpacing];
      reach[2 * i] = above[i] * node.left;
      reach[2 * i + 1] = above[i] * node.right;
      dz[2 * i] = dupper[i];
      dz[2 * i + 1] = above[i] * gap[i];
    }
  }
}

}  // namespace nf
