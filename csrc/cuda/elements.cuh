// Reading and writing tensors of any floating dtype.
#pragma once

#include <type_traits>

#include "buffer.h"
#include "cuda/primitives.cuh"

namespace nf {

// The type that arithmetic on T uses.
template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Real>
constexpr DType kWideDType = std::is_same_v<Real, double> ? DType::kFloat64 : DType::kFloat32;

// Calls body(T()) with the element type of a floating tensor.
template <class Body>
void with_element(DType dtype, Body body) {
  switch (dtype) {
    case DType::kFloat64:
      return body(double());
    case DType::kBFloat16:
      return body(__nv_bfloat16());
    case DType::kFloat16:
      return body(__half());
    default:
      return body(float());
  }
}

// Calls body(Real()) with the type that arithmetic on such a tensor uses.
template <class Body>
void with_real(DType dtype, Body body) {
  dtype == DType::kFloat64 ? body(double()) : body(float());
}

// A branch on the dtype, for tensors off a kernel's hot path. fp64 never mixes with the other dtypes.
template <class Real>
NF_INLINE Real load(Buffer buffer, int64_t index) {
  if constexpr (std::is_same_v<Real, float>) {
    if (buffer.dtype == DType::kBFloat16) return float(static_cast<const __nv_bfloat16*>(buffer.data)[index]);
    if (buffer.dtype == DType::kFloat16) return float(static_cast<const __half*>(buffer.data)[index]);
  }
  return static_cast<const Real*>(buffer.data)[index];
}

template <class Real>
NF_INLINE void store(Buffer buffer, int64_t index, Real value) {
  if constexpr (std::is_same_v<Real, float>) {
    if (buffer.dtype == DType::kBFloat16) {
      static_cast<__nv_bfloat16*>(buffer.data)[index] = __nv_bfloat16(value);
      return;
    }
    if (buffer.dtype == DType::kFloat16) {
      static_cast<__half*>(buffer.data)[index] = __half(value);
      return;
    }
  }
  static_cast<Real*>(buffer.data)[index] = value;
}

}  // namespace nf
