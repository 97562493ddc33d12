// The kernels that the host calls, one task at a time.
#pragma once

#include "cpu/forest.h"
#include "cpu/grouped.h"
#include "simd.h"

namespace nf::NF_VARIANT {

void forward(const Task<Real>& task);
void backward(const Task<Real>& task);
void across_trees_forward(const Task<Real>& task);
void across_trees_backward(const Task<Real>& task);
void one_path(const Task<Real>& task);

void grouped_output(const GroupedTask<Real>& task);
void grouped_rows_grad(const GroupedTask<Real>& task);
void grouped_parameter_grad(const GroupedTask<Real>& task);

}  // namespace nf::NF_VARIANT
