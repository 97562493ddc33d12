// The kernels that the host calls, one task at a time.
#pragma once

#include "cpu/axis.h"
#include "cpu/entmax_task.h"
#include "cpu/forest.h"
#include "cpu/grouped.h"
#include "simd.h"

namespace nf::NF_VARIANT {

void forward(const Task<Real>& task);
void backward(const Task<Real>& task);
void across_trees_forward(const Task<Real>& task);
void across_trees_backward(const Task<Real>& task);
void one_path(const Task<Real>& task);
void leaf_index(const Task<Real>& task, int64_t* index);
void factored_forward(const Task<Real>& task);
void factored_backward(const Task<Real>& task);
void reached_forward(const Task<Real>& task);
void reached_backward(const Task<Real>& task);
// Whether some of the task's (row, tree) pairs make at most so many visits together. `pulls` counts as backward would.
bool reaches_at_most(const Task<Real>& task, bool pulls, int64_t samples, int64_t most);
bool is_finite(const Real* values, int64_t count);

void entmax(const EntmaxTask<Real>& task);

void grouped_output(const GroupedTask<Real>& task);
void grouped_rows_grad(const GroupedTask<Real>& task);
void grouped_parameter_grad(const GroupedTask<Real>& task);

// These stop, and return false, at a malformed tree.
bool axis_hard_forward(const AxisTask<Real>& task);
bool axis_hard_backward(const AxisTask<Real>& task);
bool axis_soft_forward(const AxisTask<Real>& task);
bool axis_soft_backward(const AxisTask<Real>& task);
bool axis_few_rows(const AxisTask<Real>& task);

}  // namespace nf::NF_VARIANT
