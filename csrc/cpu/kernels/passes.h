// The kernels that the host calls, one task at a time.
#pragma once

#include "cpu/forest.h"
#include "simd.h"

namespace nf::NF_VARIANT {

void forward(const Task<Real>& task);
void backward(const Task<Real>& task);
void one_path(const Task<Real>& task);

}  // namespace nf::NF_VARIANT
