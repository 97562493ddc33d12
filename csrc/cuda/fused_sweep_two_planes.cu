#include "cuda/fused_sweep.cuh"

namespace nf {

SweepKernel two_plane_sweep(Pass pass, int width) { return find_sweep<Planes<false, 2>>(pass, width); }

}  // namespace nf
