#include "casters.h"
#include "isa.h"

namespace nf {
void bind_axis(pybind11::module_& module);
void bind_balance(pybind11::module_& module);
void bind_compare(pybind11::module_& module);
void bind_deeptab(pybind11::module_& module);
void bind_entmax(pybind11::module_& module);
void bind_forest(pybind11::module_& module);
void bind_grouped(pybind11::module_& module);
void bind_grower(pybind11::module_& module);
void bind_routing(pybind11::module_& module);
}  // namespace nf

PYBIND11_MODULE(_neuroforest_cpu, module) {
  module.doc() = "neuroforest's CPU kernels";
  module.def("best_isa", [] { return int(nf::best_isa()); });
  nf::bind_tracer(module);
  nf::bind_axis(module);
  nf::bind_balance(module);
  nf::bind_compare(module);
  nf::bind_deeptab(module);
  nf::bind_entmax(module);
  nf::bind_forest(module);
  nf::bind_grouped(module);
  nf::bind_grower(module);
  nf::bind_routing(module);
}
