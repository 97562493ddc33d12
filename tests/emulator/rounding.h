// How tensor cores round, as measured by Khattak and Mikaitis (arXiv 2512.07004).
//
// They add a block of exact products and the running sum in one go. Every term is lined up with the largest exponent
// and cut off a bit or two below fp32's last place, and the total is cut to fp32. So a long sum drifts towards zero.
#pragma once

#include <array>

#include "cuda_runtime.h"

// A short loop that is unrolled first is never vectorised, and these loops take most of the tests' time.
#define NF_VECTORISE _Pragma("GCC unroll 1")

namespace emulator {

constexpr int kDotTerms = 16;
using Row = std::array<uint16_t, kDotTerms>;  // along k

// 2^exponent, for exponents of normal numbers.
inline float float_power(int exponent) { return bit_cast<float>(uint32_t(exponent + 127) << 23); }
inline double double_power(int exponent) { return bit_cast<double>(uint64_t(exponent + 1023) << 52); }

// Sixteen bf16 or fp16 numbers, taken apart once for all the dot products that they enter.
struct Factors {
  // Added to an exponent, so that a zero never leads a block, and an infinity or NaN always does.
  static constexpr int kZero = -400, kNotFinite = 2000;
  static constexpr uint32_t kOne = 0x3f800000, kInfinity = 0x7f800000;

  float significand[kDotTerms];
  int exponent[kDotTerms];

  Factors(const Row& row, bool half) {
    const int fraction_bits = half ? 10 : 7, highest = half ? 31 : 255;
    NF_VECTORISE
    for (int k = 0; k < kDotTerms; k++) {
      int bits = row[k], size = bits & 0x7fff, field = size >> fraction_bits;
      uint32_t fraction = size << (23 - fraction_bits) & 0x7fffff;
      uint32_t normal = fraction | kOne | (field == highest) * kInfinity;
      float value = __uint_as_float(normal) - __uint_as_float((field == 0) * kOne);
      significand[k] = value * __uint_as_float(kOne | uint32_t(bits >> 15) << 31);
      exponent[k] = std::max(field, 1) - highest / 2 + (size == 0) * kZero + (field == highest) * kNotFinite;
    }
  }
};

// sum + a . b, in blocks of kBlock products that keep kFractionBits below the largest exponent.
template <int kBlock, int kFractionBits>
float add_in_blocks(float sum, const Factors& a, const Factors& b) {
  for (int first = 0; first < kDotTerms; first += kBlock) {
    int top = sum == 0 ? Factors::kZero : std::max(int(bit_cast<uint32_t>(sum) >> 23 & 255), 1) - 127;
    NF_VECTORISE
    for (int k = first; k < first + kBlock; k++) top = std::max(top, a.exponent[k] + b.exponent[k]);
    if (top > Factors::kNotFinite / 2 || !std::isfinite(sum)) {
      for (int k = first; k < first + kBlock; k++) sum += a.significand[k] * b.significand[k];
      continue;
    }
    int32_t products = 0;  // each is under 2^(kFractionBits + 2)
    static_assert(int64_t(kBlock) << (kFractionBits + 2) <= int64_t(1) << 31);
    NF_VECTORISE
    for (int k = first; k < first + kBlock; k++) {
      int place = std::max(a.exponent[k] + b.exponent[k] - top + kFractionBits, -2);
      products += int32_t(a.significand[k] * b.significand[k] * float_power(place));
    }
    int64_t total = products + int64_t(sum * double_power(kFractionBits - top));
    double exact = double(total) * double_power(top - kFractionBits);
    sum = float(bit_cast<double>(bit_cast<uint64_t>(exact) & ~uint64_t(0x1fffffff)));
  }
  return sum;
}

// An H100's rule on Hopper, and an A100's on every other card.
inline float add_dot(float sum, const Factors& a, const Factors& b) {
  return settings.architecture == 90 ? add_in_blocks<16, 25>(sum, a, b) : add_in_blocks<8, 24>(sum, a, b);
}

}  // namespace emulator
