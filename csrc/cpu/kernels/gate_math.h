// The arithmetic that csrc/gates.h needs, on vectors.
#pragma once

#include <limits>

#include "simd.h"

namespace nf::NF_VARIANT {

struct GateMath {
  using Scalar = Real;

  static NF_INLINE Vec splat(Real value) { return NF_VARIANT::splat(value); }

  // exp(-z) is 2^whole * 2^fraction, with the fraction within a half of zero.
  static NF_INLINE Vec odds(Vec z) {
    Vec bounded = clamp(z, kCappedFrom, kZeroFrom);
    Vec shifted = kRounder - bounded * kLog2E;
    Vec whole = shifted - kRounder;
    return exp2_near_zero(-whole - bounded * kLog2E) * Vec(Bits(shifted) << kMantissaBits);
  }

  // Of factor * z. AVX-512 has instructions for the whole and the fraction, which save a third of the steps.
  static NF_INLINE Vec odds(Vec z, Real factor) {
#if defined(__AVX512F__)
    if constexpr (kSingle) {
      __m512 power = _mm512_min_ps(__m512(splat(-kCappedFrom * kLog2E)), __m512(z * (factor * -kLog2E)));
      __m512 fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEAREST_INT);
      return Vec(_mm512_scalef_ps(__m512(exp2_near_zero(Vec(fraction))), power - fraction));
    }
#endif
    return odds(z * factor);
  }

  static NF_INLINE Vec reciprocal(Vec value) {
#if defined(__AVX512F__)
    if constexpr (kSingle) {
      Vec guess = Vec(_mm512_rcp14_ps(__m512(value)));
      return guess + guess * (Real(1) - value * guess);
    }
#endif
    return Real(1) / value;
  }

  static NF_INLINE Vec sqrt(Vec value) {
#if defined(__AVX512F__)
    return kSingle ? Vec(_mm512_sqrt_ps(__m512(value))) : Vec(_mm512_sqrt_pd(__m512d(value)));
#elif defined(__AVX2__)
    return kSingle ? Vec(_mm256_sqrt_ps(__m256(value))) : Vec(_mm256_sqrt_pd(__m256d(value)));
#else
    NF_UNROLL
    for (int lane = 0; lane < kLanes; lane++) {
      value[lane] = kSingle ? __builtin_sqrtf(value[lane]) : __builtin_sqrt(value[lane]);
    }
    return value;
#endif
  }

 private:
  typedef std::make_unsigned_t<Integer> Bits __attribute__((vector_size(kVectorBytes)));

  static constexpr double kLn2 = 0.693147180559945309417;
  static constexpr Real kLog2E = 1 / kLn2;
  static constexpr int kMantissaBits = std::numeric_limits<Real>::digits - 1;
  static constexpr int kExponentBias = std::numeric_limits<Real>::max_exponent - 1;
  static constexpr Real kZeroFrom = kExponentBias * kLn2;
  static constexpr Real kCappedFrom = (kSingle ? -100 : -900) * kLn2;
  // Adding this rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
  static constexpr Real kRounder = 1.5 * (Integer{1} << kMantissaBits) + kExponentBias;

  // NaN passes through: x86's min and max give their second operand then.
  static NF_INLINE Vec clamp(Vec value, Real low, Real high) {
#if defined(__AVX512F__)
    if constexpr (kSingle)
      return Vec(_mm512_max_ps(__m512(splat(low)), _mm512_min_ps(__m512(splat(high)), __m512(value))));
#elif defined(__AVX2__)
    if constexpr (kSingle)
      return Vec(_mm256_max_ps(__m256(splat(low)), _mm256_min_ps(__m256(splat(high)), __m256(value))));
#endif
    Vec capped = value > high ? splat(high) : value;
    return capped < low ? splat(low) : capped;
  }

  static NF_INLINE Vec exp2_near_zero(Vec x) {
    if constexpr (kSingle) {
      constexpr Real kMinimax[] = {0.00132647271, 0.00967151265, 0.0555073374, 0.240222421, 0.693146978, 1};
      Vec sum = splat(kMinimax[0]);
      NF_UNROLL
      for (int i = 1; i < 6; i++) sum = sum * x + kMinimax[i];
      return sum;
    } else {
      constexpr int kTaylorTerms = 13;
      Vec sum = splat(1);
      NF_UNROLL
      for (int term = kTaylorTerms; term >= 1; term--) sum = sum * (x * Real(kLn2 / term)) + Real(1);
      return sum;
    }
  }
};

template <Gate kGate>
NF_INLINE Split<Vec> gate_of(Vec logit) {
  return split<kGate, GateMath>(logit);
}

}  // namespace nf::NF_VARIANT
