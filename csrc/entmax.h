// Sparsemax (power 1) and 1.5-entmax (power 2), written once for CUDA scalars and CPU vectors.
//
// A distribution is excess^power, with excess = max((score - top) / power - threshold, 0) and top the largest score.
// The excess's norm of that power is convex in the threshold, so Newton's method climbs to where it is 1. No sort.
//
// `Line` holds a lane's share of a distribution:
//   Math, Value         as in gates.h
//   count               of its entries
//   score(i), grad(i), put(i, value)
//   total(v), most(v)   over the lanes that share a distribution
//   any(condition)      over the lanes that run in step
#pragma once

#include <cmath>
#include <cstdint>

#include "gates.h"

// nvcc would unroll the chains further, and spill.
#ifdef __CUDACC__
#define NF_ROLLED _Pragma("unroll 1")
#else
#define NF_ROLLED
#endif

namespace nf {

// Distributions run along the middle axis of [rows, length, columns].
struct EntmaxSizes {
  int64_t rows, length, columns;
  int power;
};

template <int kPower, class Line>
class Entmax {
  using Math = typename Line::Math;
  using S = typename Math::Scalar;
  using V = typename Line::Value;

 public:
  V top, threshold;

  NF_INLINE explicit Entmax(Line line) : line_(line) {}

  NF_INLINE void solve() {
    top = largest();
    threshold = Math::splat(-1);
    V moving = Math::splat(1);  // a lane that has settled stays, so no distribution depends on its neighbours
    while (line_.any(moving > S(0))) {
      Sums sums = weigh([&](int64_t, V excess) { return excess; });
      V surplus = positive_part(sums.weighted - S(1));
      V step = surplus / sums.slopes;
      if constexpr (kPower == 2) {
        V norm = Math::sqrt(sums.weighted);
        step = step * norm / (norm + S(1));
      }
      V next = threshold + step * kShortOfWhole;
      V goes_on = surplus > kSettled ? (next > threshold ? moving : V{}) : V{};
      threshold = goes_on > S(0) ? next : (moving > S(0) ? threshold + step : threshold);
      moving = goes_on;
    }
  }

  NF_INLINE void put_distribution() const {
    for (int64_t i = 0; i < line_.count; i++) {
      V excess = excess_of(i);
      line_.put(i, kPower == 1 ? excess : excess * excess);
    }
  }

  // An entry outside the support gets exactly 0, and its own gradient is ignored even if infinite.
  NF_INLINE void put_gradient() const {
    Sums sums = weigh([&](int64_t i, V excess) { return excess == S(0) ? V{} : line_.grad(i); });
    V mean = sums.weighted / sums.slopes;
    for (int64_t i = 0; i < line_.count; i++) {
      V excess = excess_of(i);
      line_.put(i, excess == S(0) ? V{} : slope_of(excess) * (line_.grad(i) - mean));
    }
  }

 private:
  static constexpr S kEpsilon = sizeof(S) == sizeof(float) ? 0x1p-23 : 0x1p-52;
  static constexpr S kSettled = 4 * kEpsilon;
  // Steps stop short of the root and never go back: from beyond it, many equal scores would throw one far off.
  static constexpr S kShortOfWhole = 1 - 32 * kEpsilon;
  static constexpr int kChains = 4;            // of additions that do not wait for each other
  static constexpr int kBlock = 32 * kChains;  // terms that are summed apart, so that long sums keep their digits

  struct Sums {
    V slopes, weighted;
  };

  static NF_INLINE V positive_part(V value) { return V{} > value ? V{} : value; }  // NaN passes

  NF_INLINE V excess_of(int64_t i) const { return positive_part((line_.score(i) - top) * (S(1) / kPower) - threshold); }

  static NF_INLINE V slope_of(V excess) {
    if constexpr (kPower == 1) return excess > S(0) ? Math::splat(1) : excess;
    return excess;
  }

  // Calls body(chain, i) on the entries from `first` to before `end`.
  template <class Body>
  static NF_INLINE void in_chains(int64_t first, int64_t end, Body body) {
    NF_ROLLED
    for (; first + kChains <= end; first += kChains) {
      body(0, first);
      body(1, first + 1);
      body(2, first + 2);
      body(3, first + 3);
    }
    NF_ROLLED
    for (; first < end; first++) body(0, first);
  }

  NF_INLINE V largest() const {
    auto larger = [](V a, V b) { return a > b ? a : b; };
    V lowest = Math::splat(-INFINITY);
    V tops[kChains] = {lowest, lowest, lowest, lowest};
    in_chains(0, line_.count, [&](int chain, int64_t i) { tops[chain] = larger(line_.score(i), tops[chain]); });
    return line_.most(larger(larger(tops[0], tops[1]), larger(tops[2], tops[3])));
  }

  // The sums of slope, and of slope * value(i, excess).
  template <class Value>
  NF_INLINE Sums weigh(Value value) const {
    Sums all{}, lost{};
    for (int64_t first = 0; first < line_.count; first += kBlock) {
      V slopes[kChains] = {}, weighted[kChains] = {};
      in_chains(first, first + kBlock < line_.count ? first + kBlock : line_.count, [&](int chain, int64_t i) {
        V excess = excess_of(i);
        slopes[chain] += slope_of(excess);
        weighted[chain] += slope_of(excess) * value(i, excess);
      });
      add_compensated(all.slopes, lost.slopes, (slopes[0] + slopes[1]) + (slopes[2] + slopes[3]));
      add_compensated(all.weighted, lost.weighted, (weighted[0] + weighted[1]) + (weighted[2] + weighted[3]));
    }
    return {line_.total(all.slopes), line_.total(all.weighted)};
  }

  static NF_INLINE void add_compensated(V& sum, V& lost, V term) {
    V before = sum;
    sum = before + (term + lost);
    lost = (term + lost) - (sum - before);
  }

  Line line_;
};

}  // namespace nf
