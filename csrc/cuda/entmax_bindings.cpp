#include "casters.h"
#include "cuda/entmax_launch.h"

namespace nf {

void bind_entmax(pybind11::module_& module) { module.def("entmax", &entmax); }

}  // namespace nf
