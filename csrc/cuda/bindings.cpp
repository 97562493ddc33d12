#include "casters.h"
#include "cuda/device.h"

namespace nf {

void bind_axis(pybind11::module_& module);
void bind_entmax(pybind11::module_& module);
void bind_forest(pybind11::module_& module);
void bind_routing(pybind11::module_& module);

}  // namespace nf

PYBIND11_MODULE(NF_MODULE, module) {
  module.attr("architectures") = NF_ARCHITECTURES;
  module.def("try_device", &nf::try_device);
  nf::bind_tracer(module);
  nf::bind_axis(module);
  nf::bind_entmax(module);
  nf::bind_forest(module);
  nf::bind_routing(module);
}
