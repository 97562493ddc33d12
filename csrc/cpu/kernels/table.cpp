#include "cpu/isa.h"
#include "passes.h"

namespace nf::NF_VARIANT {

extern const Kernels<Real> kTable = {forward, backward, one_path};

}  // namespace nf::NF_VARIANT
