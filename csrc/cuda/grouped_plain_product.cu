// grouped_linear's jobs without tensor cores, for fp64 and for GPUs before Ampere.
// The 16 x 16 threads of a block each keep 8 x 8 elements of its tile, 16 apart.
#include "cuda/grouped_jobs.cuh"

namespace nf {
namespace {

constexpr int kSide = 16;
constexpr int kOwn = kGroupedTile / kSide;
constexpr int kStep = 16;
static_assert(kSide * kSide == kThreads);

template <class Real>
using Slab = Real[kStep][kGroupedTile + 1];  // the spare column spreads a transposing store over the banks

// Steps `first` to `first + kStep` of an operand. Outside it are zeros, but for ones in row `ones`.
template <bool kTransposed, class Element, class Real>
NF_INLINE void fill(Slab<Real>& slab, Buffer operand, Region region, int extent, int ones, int64_t first,
                    int64_t depth) {
  for (int index = threadIdx.x; index < kStep * kGroupedTile; index += kThreads) {
    int m = kTransposed ? index % kGroupedTile : index / kStep;
    int step = kTransposed ? index / kGroupedTile : index % kStep;
    int64_t k = first + step;
    int64_t place = region.start + (kTransposed ? k * region.stride + m : m * region.stride + k);
    slab[step][m] = m < extent && k < depth ? Real(static_cast<const Element*>(operand.data)[place]) : Real(m == ones);
  }
}

template <GroupedPass kPass, class Element>
__global__ void __launch_bounds__(kThreads) multiply_tile(GroupedProduct product) {
  using Real = RealOf<Element>;
  __shared__ Slab<Real> a;
  __shared__ Slab<Real> b;
  const Job job = find_job<kPass>(product);
  if (!job.wanted) return;
  const int down = threadIdx.x / kSide;
  const int across = threadIdx.x % kSide;

  Real total[kOwn][kOwn] = {};
  for (int64_t first = 0; first < job.depth; first += kStep) {
    fill<transposes_a(kPass), Element, Real>(a, product.a, job.a, job.height, -1, first, job.depth);
    fill<transposes_b(kPass), Element, Real>(b, product.b, job.b, job.width, job.has_ones ? job.width : -1, first,
                                             job.depth);
    __syncthreads();
    for (int step = 0, steps = int(smaller(kStep, job.depth - first)); step < steps; step++) {
      NF_UNROLL
      for (int i = 0; i < kOwn; i++) {
        NF_UNROLL
        for (int j = 0; j < kOwn; j++) total[i][j] += a[step][down + i * kSide] * b[step][across + j * kSide];
      }
    }
    __syncthreads();
  }

  NF_UNROLL
  for (int j = 0; j < kOwn; j++) {
    int n = across + j * kSide;
    Real bias = bias_at<kPass, Real>(job, n);
    NF_UNROLL
    for (int i = 0; i < kOwn; i++) write_element<kPass, Element>(job, down + i * kSide, n, total[i][j] + bias);
  }
}

}  // namespace

void multiply_plainly(GroupedPass pass, const GroupedProduct& product, unsigned blocks, Stream stream) {
  with_pass(pass, [&](auto chosen) {
    with_element(product.a.dtype, [&](auto element) {
      launch(multiply_tile<decltype(chosen)::value, decltype(element)>, blocks, kThreads, 0, stream, product);
    });
  });
}

}  // namespace nf
