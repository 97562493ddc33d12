// Following one path down a hard tree. Nodes are counted from 1 here, so that the children of n are 2n and 2n + 1.
#pragma once

#include "cuda/forest.h"
#include "cuda/launch.cuh"
#include "cuda/runs.cuh"

namespace nf {

template <class Real>
struct Path {
  int64_t leaf;  // among those of all trees
  Real share;    // of the mean, or NaN where a logit on the way was
};

// From `node`, which is on `level`. logit(level, number) gives the logit of a node by its breadth-first number.
template <class Real, class Logit>
NF_INLINE Path<Real> follow(const Call& call, int64_t tree, Logit logit, int level = 0, int node = 1) {
  Real share = Real(1) / Real(call.trees);
  for (; level < call.depth; level++) {
    Real z = logit(level, node - 1);
    if (z != z) share = z;
    node = 2 * node + !(z > 0);
  }
  return {(tree - 1) * (1 << call.depth) + node, share};
}

// A team of this many lanes shares each dot product. The teams of a warp must take the same number of steps.
constexpr int kDotLanes = 8;

NF_INLINE int team_lane() { return threadIdx.x % kDotLanes; }

template <class Real>
NF_INLINE Real team_sum(Real term) {
  NF_UNROLL
  for (int stride = 1; stride < kDotLanes; stride *= 2) term += __shfl_xor_sync(kAllLanes, term, stride);
  return term;
}

// The logits of one row in one tree. Each lane loads N numbers at a time, which must divide the features.
template <class T, int N>
class TeamLogits {
 public:
  using Real = RealOf<T>;

  NF_INLINE TeamLogits(const Call& call, const T* x, const T* weight, const T* bias, int64_t features, int64_t row,
                       int64_t tree)
      : root_(tree * ((1 << call.depth) - 1)),
        features_(features),
        x_(x + row * features + team_lane() * N),
        weight_(weight + root_ * features + team_lane() * N),
        bias_(bias),
        steps_(int(divide_up<int64_t>(features / N - team_lane(), kDotLanes))) {}

  NF_INLINE Real operator()(int, int number) const {
    T own_bias = bias_ ? bias_[root_ + number] : T(0.f);
    const T* next_x = x_;
    const T* next_weight = weight_ + unsigned(number) * uint64_t(features_);
    Real z = 0;
    NF_UNROLL_TWICE
    for (int step = 0; step < steps_; step++, next_x += kDotLanes * N, next_weight += kDotLanes * N) {
      Real inputs[N], weights[N];
      load_runs<N, 1>(next_x, {0, 0, 1}, inputs);
      load_runs<N, 1>(next_weight, {0, 0, 1}, weights);
      NF_UNROLL
      for (int i = 0; i < N; i++) z += inputs[i] * weights[i];
    }
    return team_sum(z) + Real(own_bias);
  }

 private:
  int64_t root_, features_;
  const T *x_, *weight_, *bias_;
  int steps_;
};

template <class T, int N, class Body>
void with_loads_up_to(int64_t features, Body body) {
  if constexpr (N > 1) {
    if (features % N) return with_loads_up_to<T, N / 2>(features, body);
  }
  body(T(), std::integral_constant<int, N>());
}

// Calls body(T(), N) with the widest loads that keep every row of x and weight aligned.
template <class Body>
void with_widest_loads(DType dtype, int64_t features, Body body) {
  with_element(dtype, [&](auto element) { with_loads_up_to<decltype(element), 16 / sizeof(element)>(features, body); });
}

}  // namespace nf
