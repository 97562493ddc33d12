#include "casters.h"
#include "cuda/axis.h"

namespace pybind11::detail {

template <>
struct type_caster<nf::AxisSizes>
    : nf::TupleCaster<nf::AxisSizes, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t> {};
template <>
struct type_caster<nf::AxisForest> : nf::TupleCaster<nf::AxisForest, nf::Buffer, nf::Buffer, nf::Buffer, nf::Buffer,
                                                     nf::Buffer, nf::Buffer, nf::Buffer> {};
template <>
struct type_caster<nf::AxisGradients>
    : nf::TupleCaster<nf::AxisGradients, nf::Buffer, nf::Buffer, nf::Buffer, nf::Buffer> {};

}  // namespace pybind11::detail

namespace nf {

void bind_axis(pybind11::module_& module) {
  module.def("axis_forward", &axis_forward);
  module.def("axis_backward", &axis_backward);
  module.def("axis_ends", &axis_ends);
}

}  // namespace nf
