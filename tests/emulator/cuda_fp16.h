#pragma once

#include "cuda_runtime.h"

// In plain arithmetic, since older compilers have no _Float16.
struct __half {
  uint16_t bits;

  __half() = default;
  __half(float value) {
    float size = std::fabs(value);
    if (size < 65520) {
      int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
      bits = uint16_t((exponent + 14 << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent))));
    } else {
      bits = size != size ? 0x7fff : 0x7c00;
    }
    bits |= std::signbit(value) << 15;
  }
  operator float() const {
    uint32_t size = (bits & 0x7fffu) << 13;
    float value = (bits & 0x7c00) == 0x7c00 ? __uint_as_float(size | 0x7f800000) : __uint_as_float(size) * 0x1p112f;
    return bits >> 15 ? -value : value;
  }
};

struct __half2 {
  __half x, y;
};

inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
