// Sums that several threads share are written in parts and added in a fixed order, so results repeat bit for bit.
#pragma once

#include "cuda/elements.cuh"
#include "cuda/launch_rules.h"

namespace nf {

template <class Real>
__global__ void add_parts(const Real* partial, Buffer out, int64_t count, int64_t parts) {
  int64_t index = thread_number();
  if (index >= count) return;
  // A compensated sum: there can be thousands of parts.
  Real sum = 0;
  Real lost = 0;
  for (int64_t part = 0; part < parts; part++) {
    Real term = partial[part * count + index] - lost;
    Real next = sum + term;
    lost = isfinite(next) ? (next - sum) - term : Real(0);
    sum = next;
  }
  store(out, index, sum);
}

// Calls fill(buffer), which writes [parts, count] numbers, and leaves their sum over parts in `out`, if there is one.
template <class Real, class Fill>
void sum_in_parts(Buffer out, int64_t count, int64_t parts, Scratch& scratch, Stream stream, Fill fill) {
  if (parts == 1 || !out.data) return fill(out);
  Real* partial = scratch.take<Real>(parts * count);
  fill(Buffer{partial, std::is_same_v<Real, double> ? DType::kFloat64 : DType::kFloat32});
  launch_threads(add_parts<Real>, count, stream, partial, out, count, parts);
}

}  // namespace nf
