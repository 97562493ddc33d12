// One SIMD vector, and the few operations that compilers' vector extensions lack.
//
// Everything in this folder is compiled once per instruction set and number type. NF_REAL is the type, and
// NF_VARIANT names a namespace that keeps the builds apart: nothing may be defined outside it.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "gates.h"

#define NF_UNROLL _Pragma("GCC unroll 16")

namespace nf::NF_VARIANT {

using Real = NF_REAL;
constexpr bool kSingle = std::is_same_v<Real, float>;
using Integer = std::conditional_t<kSingle, int32_t, int64_t>;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif
constexpr int kLanes = kVectorBytes / sizeof(Real);

typedef Real Vec __attribute__((vector_size(kVectorBytes)));
typedef Integer IntVec __attribute__((vector_size(kVectorBytes)));
typedef Real UnalignedVec __attribute__((vector_size(kVectorBytes), aligned(sizeof(Real))));

NF_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
NF_INLINE int64_t vectors_for(int64_t count) { return (count + kLanes - 1) / kLanes; }

NF_INLINE Vec splat(Real value) { return value - Vec{}; }
NF_INLINE Vec load(const Real* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
NF_INLINE void store(Real* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

// The first `count` lanes of a vector, from 0 to all. Memory behind the others is never touched, and loads as zero.
class FirstLanes {
#if defined(__AVX512F__)
 public:
  explicit FirstLanes(int64_t count) : mask_((1u << count) - 1) {}
  NF_INLINE Vec load(const Real* from) const {
    return kSingle ? Vec(_mm512_maskz_loadu_ps(mask_, from)) : Vec(_mm512_maskz_loadu_pd(mask_, from));
  }
  NF_INLINE void store(Real* to, Vec value) const {
    kSingle ? _mm512_mask_storeu_ps(to, mask_, __m512(value)) : _mm512_mask_storeu_pd(to, mask_, __m512d(value));
  }

 private:
  __mmask16 mask_;
#elif defined(__AVX2__)
 public:
  explicit FirstLanes(int64_t count)
      : mask_(_mm256_cmpgt_epi32(_mm256_set1_epi32(count * sizeof(Real) / sizeof(float)),
                                 _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))) {}
  NF_INLINE Vec load(const Real* from) const {
    return Vec(_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask_));
  }
  NF_INLINE void store(Real* to, Vec value) const {
    _mm256_maskstore_ps(reinterpret_cast<float*>(to), mask_, __m256(value));
  }

 private:
  __m256i mask_;
#else
 public:
  explicit FirstLanes(int64_t count) : count_(count) {}
  NF_INLINE Vec load(const Real* from) const {
    Vec value{};
    NF_UNROLL
    for (int lane = 0; lane < kLanes; lane++) value[lane] = lane < count_ ? from[lane] : 0;
    return value;
  }
  NF_INLINE void store(Real* to, Vec value) const {
    NF_UNROLL
    for (int lane = 0; lane < kLanes; lane++) {
      if (lane < count_) to[lane] = value[lane];
    }
  }

 private:
  int64_t count_;
#endif
};

// Lane i of the result is lane Source::of(i) of a and b together.
template <class Source, int... kLane>
NF_INLINE Vec pick_lanes(Vec a, Vec b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Source::of(kLane)...);
#else
  return __builtin_shuffle(a, b, IntVec{Source::of(kLane)...});
#endif
}

constexpr std::make_integer_sequence<int, kLanes> kAllLanes{};

// One half of a, lane by lane with one half of b.
template <int kHalfOfA, int kHalfOfB>
struct Zipped {
  static constexpr int of(int lane) { return lane / 2 + (lane % 2 ? 2 + kHalfOfB : kHalfOfA) * kLanes / 2; }
};

// a[0], b[0], a[1], b[1], ... over the low halves of the two, and the same over the high halves.
NF_INLINE Vec zip_low(Vec a, Vec b) { return pick_lanes<Zipped<0, 0>>(a, b, kAllLanes); }
NF_INLINE Vec zip_high(Vec a, Vec b) { return pick_lanes<Zipped<1, 1>>(a, b, kAllLanes); }

// How many vectors sum_lanes takes.
constexpr int kSummed = kLanes < 8 ? kLanes : 8;

// Lane i of the result is the sum over the lanes of terms[i]. Overwrites the terms.
NF_INLINE Vec sum_lanes(Vec (&terms)[kSummed]) {
  NF_UNROLL
  for (int half = kSummed / 2; half >= 1; half /= 2) {
    NF_UNROLL
    for (int i = 0; i < half; i++) terms[i] = zip_low(terms[i], terms[i + half]) + zip_high(terms[i], terms[i + half]);
  }
  if constexpr (kSummed == kLanes) return terms[0];
  Vec upper;
  NF_UNROLL
  for (int lane = 0; lane < kLanes; lane++) upper[lane] = terms[0][lane ^ kLanes / 2];
  return terms[0] + upper;
}

}  // namespace nf::NF_VARIANT
