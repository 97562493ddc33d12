#include "cuda/fused_sweep.cuh"

namespace nf {

SweepKernel bf16_sweep(Pass pass, int width) { return find_sweep<Planes<false, 1>>(pass, width); }

}  // namespace nf
