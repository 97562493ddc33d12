// The end of the fused tier: from a sweep's partial sums to the caller's node order, dtypes and ragged edges.
#include "cuda/fused_layout.cuh"
#include "cuda/partial_sums.cuh"

namespace nf {
namespace {

// The mean over trees of one entry of `parts` partial results, from number `first` on. The whole block must come here.
NF_INLINE float mean_of_parts(const SweepArguments& a, Adders adders, Pass pass, int64_t first, int parts, int64_t row,
                              int column) {
  const Tiling& t = a.tiling;
  int64_t rows = int64_t(pass == Pass::kParameterGradient ? t.tiles : t.row_tiles) * kImageRows;
  int width = partial_width(pass, t);
  return adders.sum(a.partial + (first * rows + row) * width + column, rows * width, parts) * a.tree_share;
}

NF_INLINE float unscale_reach(const Tiling& t, float sum) { return t.half ? sum / kHalfReachScale : sum; }

__global__ void __launch_bounds__(kThreads) finish_output_kernel(SweepArguments a, Adders adders, Buffer out) {
  const Tiling& t = a.tiling;
  int64_t per_row = t.call.heads * t.call.outputs;
  int64_t index = adders.index();
  bool exists = index < t.call.rows * per_row;
  int64_t column = index % per_row;
  int bundle = int(column / t.columns);
  int first = bundle * t.tiles_per_bundle / a.per_part;
  int last = ((bundle + 1) * t.tiles_per_bundle - 1) / a.per_part;
  float mean = mean_of_parts(a, adders, Pass::kOutput, bundle + first, exists ? last + 1 - first : 0, index / per_row,
                             int(column % t.columns));
  if (exists && adders.leads()) store(out, index, unscale_reach(t, mean));
}

__global__ void __launch_bounds__(kThreads) finish_input_kernel(SweepArguments a, Adders adders, int parts, Buffer dx) {
  const Tiling& t = a.tiling;
  int64_t index = adders.index();
  bool exists = index < t.call.rows * t.features;
  float mean = mean_of_parts(a, adders, Pass::kInputGradient, 0, exists ? parts : 0, index / t.features,
                             int(index % t.features));
  if (exists && adders.leads()) store(dx, index, mean);
}

// A slot has a sum for each of its node's weights, one for its bias, and one for each of its leaf's outputs.
__host__ __device__ inline int sums_per_slot(const Tiling& t) { return t.features + 1 + int(t.call.outputs); }

__global__ void __launch_bounds__(kThreads)
    finish_parameters_kernel(SweepArguments a, Adders adders, int parts, Forest grads) {
  const Tiling& t = a.tiling;
  int64_t slot = adders.index() / sums_per_slot(t);
  int k = int(adders.index() % sums_per_slot(t));
  int output = k - t.features - 1;
  bool exists = slot < int64_t(t.tiles) * kImageRows;
  Place place = t.locate(int(slot / kImageRows), int(slot % kImageRows));
  exists = exists && (output < 0 ? place.node : place.leaf) >= 0;
  int column = output < 0 ? k : t.width + place.column + output;
  float mean = mean_of_parts(a, adders, Pass::kParameterGradient, 0, exists ? parts : 0, slot, column);
  if (!exists || !adders.leads()) return;
  if (k < t.features) {
    if (grads.weight.data) store(grads.weight, place.node * t.features + k, mean);
  } else if (k == t.features) {
    if (grads.bias.data) store(grads.bias, place.node, mean);
  } else if (grads.leaves.data) {
    store(grads.leaves, place.leaf * t.call.outputs + output, unscale_reach(t, mean));
  }
}

}  // namespace

void finish_output(const SweepArguments& sweep, Buffer out, Stream stream) {
  const Tiling& t = sweep.tiling;
  Adders adders(divide_up(t.tiles_per_bundle, sweep.per_part));
  int64_t sums = t.call.rows * t.call.heads * t.call.outputs;
  launch_threads(finish_output_kernel, adders.threads(sums), stream, sweep, adders, out);
}

void finish_input_gradient(const SweepArguments& sweep, int parts, Buffer dx, Stream stream) {
  Adders adders(parts);
  int64_t sums = sweep.tiling.call.rows * sweep.tiling.features;
  launch_threads(finish_input_kernel, adders.threads(sums), stream, sweep, adders, parts, dx);
}

void finish_parameter_gradients(const SweepArguments& sweep, int parts, Forest grads, Stream stream) {
  Adders adders(parts);
  int64_t sums = int64_t(sweep.tiling.tiles) * kImageRows * sums_per_slot(sweep.tiling);
  launch_threads(finish_parameters_kernel, adders.threads(sums), stream, sweep, adders, parts, grads);
}

}  // namespace nf
