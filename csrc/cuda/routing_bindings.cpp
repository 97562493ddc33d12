#include "casters.h"
#include "cuda/routing.h"

namespace pybind11::detail {

template <>
struct type_caster<nf::GroupedSizes> : nf::TupleCaster<nf::GroupedSizes, int64_t, int64_t, int64_t, int64_t> {};

}  // namespace pybind11::detail

namespace nf {

void bind_routing(pybind11::module_& module) {
  module.attr("digit_bits") = kDigitBits;
  module.attr("grouped_tile") = kGroupedTile;
  module.def("sort_digit", &sort_digit);
  module.def("gather_rows", &gather_rows);
  module.def("sum_groups", &sum_groups);
  module.def("grouped_multiply", &grouped_multiply);
  module.def("grouped_sum_products", &grouped_sum_products);
}

}  // namespace nf
