// grouped_linear: sizing the grid, choosing the kernel, and adding the pieces of a parameter gradient.
#include <algorithm>

#include "cuda/grouped_jobs.cuh"

namespace nf {
namespace {

int64_t later_pieces(const GroupedProduct& product) {
  return std::max<int64_t>(product.sizes.count - 1, 0) / product.span;
}

// `height` and `width` are those of one piece's result.
void run(GroupedPass pass, GroupedProduct product, int64_t height, int64_t width, bool allow_tf32, Stream stream) {
  int64_t down = divide_up<int64_t>(height, kGroupedTile);
  int64_t across = divide_up<int64_t>(width, kGroupedTile);
  int64_t blocks = (product.sizes.groups + later_pieces(product)) * down * across;
  if (blocks > INT32_MAX) throw std::length_error("neuroforest: too much work for one CUDA launch");
  product.tiles_down = int(down);
  product.tiles_across = int(across);
  if (product.a.dtype != DType::kFloat64 && has_tensor_cores(stream)) {
    multiply_on_tensor_cores(pass, product, unsigned(blocks), allow_tf32, stream);
  } else {
    multiply_plainly(pass, product, unsigned(blocks), stream);
  }
}

// A thread takes one element of [weight gradient | bias gradient]. A group's later pieces lie in neighbouring windows.
template <class Real>
__global__ void __launch_bounds__(kThreads) add_later_sums(GroupedProduct product, int64_t pieces, int64_t size) {
  constexpr int kInFlight = 16;  // pieces, whose loads share one wait with those of the next ones' owners
  const int64_t element = thread_number();
  const int64_t weights = product.sizes.outputs * product.sizes.inputs;
  const bool is_weight = element < weights;
  Real* in_first_group = static_cast<Real*>(is_weight ? product.c.data : product.bias.data);
  in_first_group += is_weight ? element : element - weights;
  const int64_t group_stride = is_weight ? weights : product.sizes.outputs;
  const Real* sums = static_cast<const Real*>(product.later_sums.data) + element;
  auto owner_of = [&](int64_t piece) { return piece < pieces ? int(product.owners[piece]) : -1; };

  Real total = 0;
  int next_owners = owner_of(threadIdx.x % 32);
  for (int64_t first = 0; first < pieces; first += kInFlight) {
    const int count = int(smaller(pieces - first, kInFlight));
    const int owners = next_owners;  // one in each lane
    next_owners = owner_of(first + kInFlight + threadIdx.x % 32);
    Real terms[kInFlight], first_sums[kInFlight];
    int ended[kInFlight];  // the group whose last piece this is, or -1
    int group = __shfl_sync(kAllLanes, owners, 0);
    NF_UNROLL
    for (int i = 0; i < kInFlight; i++, sums += size) {
      if (i == count) break;
      int following = __shfl_sync(kAllLanes, owners, i + 1);
      terms[i] = element < size && group >= 0 ? *sums : Real(0);
      ended[i] = element < size && group != following ? group : -1;
      first_sums[i] = ended[i] >= 0 ? in_first_group[ended[i] * group_stride] : Real(0);
      group = following;
    }
    NF_UNROLL
    for (int i = 0; i < kInFlight; i++) {
      if (i == count) break;
      total += terms[i];
      if (ended[i] < 0) continue;
      in_first_group[ended[i] * group_stride] = first_sums[i] + total;
      total = 0;
    }
  }
}

}  // namespace

void grouped_multiply(Buffer rows, Buffer weight, Buffer bias, Buffer offsets, Buffer out, GroupedSizes sizes,
                      bool backward, bool allow_tf32, Stream stream) {
  GroupedProduct product{rows, weight, out, bias, offsets.as<int64_t>(), sizes, kGroupedTile, {}, nullptr};
  GroupedPass pass = backward ? GroupedPass::kRowsGrad : GroupedPass::kOutput;
  run(pass, product, kGroupedTile, sizes.outputs, allow_tf32, stream);
}

void grouped_sum_products(Buffer grad, Buffer rows, Buffer offsets, Buffer weight_grad, Buffer bias_grad, int64_t span,
                          Buffer sums, Buffer owners, GroupedSizes sizes, bool allow_tf32, Stream stream) {
  GroupedProduct product{grad,  rows, weight_grad, bias_grad,           offsets.as<int64_t>(),
                         sizes, span, sums,        owners.as<int64_t>()};
  int64_t width = sizes.inputs + (bias_grad.data != nullptr);
  run(GroupedPass::kParameterGrad, product, sizes.outputs, width, allow_tf32, stream);
  if (int64_t pieces = later_pieces(product)) {
    int64_t size = sizes.outputs * width;
    with_real(grad.dtype,
              [&](auto real) { launch_threads(add_later_sums<decltype(real)>, size, stream, product, pieces, size); });
  }
}

}  // namespace nf
