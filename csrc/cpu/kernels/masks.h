// Packing the chosen lanes of vectors into a list, and spreading such a list out again.
#pragma once

#include "simd.h"

namespace nf::NF_VARIANT {

using Mask = uint32_t;  // a bit per lane

NF_INLINE Mask first_lanes(int64_t count) { return (Mask{1} << smaller(count, kLanes)) - 1; }
NF_INLINE int lanes_in(Mask mask) { return __builtin_popcount(mask); }

// NaN is not zero.
NF_INLINE Mask nonzero(Vec value) {
#if defined(__AVX512F__)
  return kSingle ? _mm512_cmp_ps_mask(__m512(value), __m512{}, _CMP_NEQ_UQ)
                 : _mm512_cmp_pd_mask(__m512d(value), __m512d{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__)
  return kSingle ? _mm256_movemask_ps(__m256(value != 0)) : _mm256_movemask_pd(__m256d(value != 0));
#else
  Mask mask = 0;
  NF_UNROLL
  for (int lane = 0; lane < kLanes; lane++) mask |= Mask(value[lane] != 0) << lane;
  return mask;
#endif
}

// Writes the chosen lanes one after another, and may spoil the rest of a vector's length.
template <class Element, class Vector>
NF_INLINE void compress(Element* list, Vector value, Mask chosen) {
#if defined(__AVX512F__)
  _mm512_storeu_si512(list, kSingle ? _mm512_maskz_compress_epi32(chosen, __m512i(value))
                                    : _mm512_maskz_compress_epi64(chosen, __m512i(value)));
#else
  NF_UNROLL
  for (int lane = 0; lane < kLanes; lane++) {
    *list = value[lane];
    list += chosen >> lane & 1;
  }
#endif
}

// The reverse, with zero in the other lanes. It may read a vector's length.
NF_INLINE Vec expand(const Real* list, Mask chosen) {
#if defined(__AVX512F__)
  return kSingle ? Vec(_mm512_maskz_expand_ps(chosen, __m512(load(list))))
                 : Vec(_mm512_maskz_expand_pd(chosen, __m512d(load(list))));
#else
  Vec value;
  IntVec keep;
  NF_UNROLL
  for (int lane = 0; lane < kLanes; lane++) {
    value[lane] = *list;
    keep[lane] = -Integer(chosen >> lane & 1);
    list += chosen >> lane & 1;
  }
  return Vec(IntVec(value) & keep);
#endif
}

}  // namespace nf::NF_VARIANT
