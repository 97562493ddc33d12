#include "casters.h"

PYBIND11_MODULE(_neuroforest_cpu, module) { module.doc() = "neuroforest's CPU kernels"; }
