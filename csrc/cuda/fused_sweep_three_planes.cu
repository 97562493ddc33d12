#include "cuda/fused_sweep.cuh"

namespace nf {

SweepKernel three_plane_sweep(Pass pass, int width) { return find_sweep<Planes<false, 3>>(pass, width); }

}  // namespace nf
