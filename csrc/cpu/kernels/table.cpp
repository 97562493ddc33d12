#include "cpu/isa.h"
#include "passes.h"

namespace nf::NF_VARIANT {

extern const Kernels<Real> kTable = {
    forward,
    backward,
    across_trees_forward,
    across_trees_backward,
    one_path,
    leaf_index,
    entmax,
    factored_forward,
    factored_backward,
    reached_forward,
    reached_backward,
    reaches_at_most,
    is_finite,
    grouped_output,
    grouped_rows_grad,
    grouped_parameter_grad,
    axis_hard_forward,
    axis_hard_backward,
    axis_soft_forward,
    axis_soft_backward,
    axis_few_rows,
};

}  // namespace nf::NF_VARIANT
