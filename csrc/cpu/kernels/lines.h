// Products with lines that are picked one by one from a matrix, for rows that each go their own way.
#pragma once

#include "matrix.h"

namespace nf::NF_VARIANT {

// Lane i is the dot product of a(i) and b(i), for i below kSummed. The order of its sum depends on `width` alone, so
// a node's logit has the same sign in whichever kernel, lane and company it is worked out.
template <class LineA, class LineB>
NF_INLINE Vec dot_lines(LineA a, LineB b, int64_t width) {
  constexpr int kTogether = kSummed < 4 ? kSummed : 4;  // more would spill their addresses
  int64_t whole = width / kLanes * kLanes;
  FirstLanes last(width - whole);
  Vec sums[kSummed];
  NF_UNROLL
  for (int first = 0; first < kSummed; first += kTogether) {
    const Real* left[kTogether];
    const Real* right[kTogether];
    NF_UNROLL
    for (int i = 0; i < kTogether; i++) {
      left[i] = a(first + i);
      right[i] = b(first + i);
      sums[first + i] = Vec{};
    }
    for (int64_t k = 0; k < whole; k += kLanes) {
      NF_UNROLL
      for (int i = 0; i < kTogether; i++) sums[first + i] += load(left[i] + k) * load(right[i] + k);
    }
    if (whole < width) {
      NF_UNROLL
      for (int i = 0; i < kTogether; i++) sums[first + i] += last.load(left[i] + whole) * last.load(right[i] + whole);
    }
  }
  return sum_lanes(sums);
}

}  // namespace nf::NF_VARIANT
