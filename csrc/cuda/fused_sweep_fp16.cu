#include "cuda/fused_sweep.cuh"

namespace nf {

SweepKernel fp16_sweep(Pass pass, int width) { return find_sweep<Planes<true, 1>>(pass, width); }

}  // namespace nf
