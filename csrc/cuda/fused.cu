// The fused tier on the host: pack, then a sweep and a finish for each pass that is needed.
#include <array>

#include "cuda/fused_layout.cuh"
#include "cuda/launch_rules.h"

namespace nf {
namespace {

int planes_of(Precision precision) {
  return precision == Precision::kThreePlanes ? 3 : precision == Precision::kTwoPlanes ? 2 : 1;
}

// The narrowest compiled width that holds the features and the bias, or 0.
int width_for(int64_t features, int planes) {
  for (int i = 0; i < compiled_widths(planes); i++) {
    if (features < kWidths[i]) return kWidths[i];
  }
  return 0;
}

Tiling tiling_of(Call call, int64_t features, Precision precision) {
  Tiling t;
  t.call = call;
  t.features = int(features);
  t.planes = planes_of(precision);
  t.half = precision == Precision::kFloat16;
  t.width = width_for(features, t.planes);
  t.levels = walked_levels(call.depth);
  int subtrees_per_tile = kImageRows >> t.levels;
  t.heads_per_bundle = call.trees == 1 ? std::min(subtrees_per_tile, kFusedOutputs / int(call.outputs)) : 1;
  t.columns = t.heads_per_bundle * int(call.outputs);
  int64_t subtrees_per_head = call.trees << (call.depth - t.levels);
  t.subtrees_per_bundle = t.heads_per_bundle * subtrees_per_head;
  t.subtrees = call.heads * subtrees_per_head;
  // Tiles are counted in 32 bits: 2^31 of them would be terabytes of images.
  t.bundles = int(divide_up<int64_t>(call.heads, t.heads_per_bundle));
  t.tiles_per_bundle = int(divide_up<int64_t>(t.subtrees_per_bundle, subtrees_per_tile));
  t.tiles = t.bundles * t.tiles_per_bundle;
  t.row_tiles = int(divide_up<int64_t>(call.rows, kImageRows));
  return t;
}

std::array<SweepChoice, 3> forced_choices;  // by pass. Every caller holds the GIL.

// One pass, ready to launch.
struct PlannedSweep {
  SweepKernel kernel;
  SweepSettings settings;
  int shared_bytes;
  int64_t partial_floats;

  PlannedSweep(const Tiling& t, Pass pass, Stream stream) {
    auto find = t.half ? fp16_sweep : t.planes == 1 ? bf16_sweep : t.planes == 2 ? two_plane_sweep : three_plane_sweep;
    kernel = find(pass, t.width);
    int kept = pass == Pass::kParameterGradient ? t.tiles : t.row_tiles;
    int streamed = pass == Pass::kParameterGradient ? t.row_tiles : t.tiles;
    SharedPlan plan(pass, t.width, t.planes);
    SweepSizes sizes{kept, streamed, kernel.resident, 2 * plan.stage, plan.warpgroup, pass != Pass::kOutput};
    settings = sweep_settings(sizes, forced_choices.at(size_t(pass)), stream);
    shared_bytes = 2 * plan.stage + settings.warpgroups * plan.warpgroup;
    int64_t results = settings.parts + (pass == Pass::kOutput ? t.bundles - 1 : 0);
    partial_floats = results * kept * kImageRows * partial_width(pass, t);
  }

  void run(SweepArguments& arguments, Stream stream) const {
    arguments.per_part = settings.per_part;
    launch(kernel.function, dim3(settings.blocks, settings.parts), dim3(settings.warpgroups * kWarpgroup), shared_bytes,
           stream, arguments);
  }
};

// Takes one piece of scratch memory for the images and the partial sums, and packs the images.
SweepArguments prepare(const Tiling& t, Forest in, Buffer grad, int64_t partial_floats, Scratch& scratch,
                       Stream stream) {
  int64_t wide = t.planes * plane_bytes(t.width);
  int64_t narrow = t.planes * plane_bytes(kFusedOutputs);
  int64_t splits = t.row_tiles * wide;
  int64_t leaves = splits + t.tiles * wide;
  int64_t grads = leaves + t.tiles * narrow;
  int64_t partial = grads + (grad.data ? narrow * t.bundles * t.row_tiles : 0);
  char* memory = scratch.take<char>(partial + partial_floats * int64_t(sizeof(float)));
  Images images = {memory, memory + splits, memory + leaves, memory + grads};
  pack(t, in, grad, images, stream);
  return {
      t, images, in.roots.as<float>(), nullptr, 1.f / float(t.call.trees), reinterpret_cast<float*>(memory + partial),
      0};
}

}  // namespace

bool fused_fits(int64_t features, int64_t outputs, Precision precision, Stream stream) {
  int planes = planes_of(precision);
  int width = width_for(features, planes);
  SharedPlan largest(Pass::kParameterGradient, width, planes);
  return width > 0 && outputs <= kFusedOutputs && has_tensor_cores(stream) &&
         2 * largest.stage + largest.warpgroup <= shared_bytes_per_block(stream);
}

void force_sweep(Pass pass, SweepChoice choice) { forced_choices.at(size_t(pass)) = choice; }

SweepChoice chosen_sweep(Pass pass, Call call, int64_t features, Precision precision, Stream stream) {
  SweepSettings settings = PlannedSweep(tiling_of(call, features, precision), pass, stream).settings;
  return {settings.warpgroups, settings.parts};
}

void fused_forward(Forest in, Buffer out, Call call, int64_t features, Precision precision, Scratch scratch,
                   Stream stream) {
  Tiling t = tiling_of(call, features, precision);
  PlannedSweep sweep(t, Pass::kOutput, stream);
  SweepArguments arguments = prepare(t, in, {}, sweep.partial_floats, scratch, stream);
  sweep.run(arguments, stream);
  finish_output(arguments, out, stream);
}

void fused_backward(Buffer grad, Forest in, Forest grads, Call call, int64_t features, Precision precision,
                    Scratch scratch, Stream stream) {
  Tiling t = tiling_of(call, features, precision);
  bool by_rows = grads.x.data || grads.roots.data;
  bool by_tiles = grads.weight.data || grads.bias.data || grads.leaves.data;
  PlannedSweep rows(t, Pass::kInputGradient, stream);
  PlannedSweep tiles(t, Pass::kParameterGradient, stream);
  int64_t partial_floats = std::max(by_rows ? rows.partial_floats : 0, by_tiles ? tiles.partial_floats : 0);
  SweepArguments arguments = prepare(t, in, grad, partial_floats, scratch, stream);
  arguments.droots = grads.roots.as<float>();
  if (by_rows) rows.run(arguments, stream);
  if (grads.x.data) finish_input_gradient(arguments, rows.settings.parts, grads.x, stream);
  if (by_tiles) {
    tiles.run(arguments, stream);
    finish_parameter_gradients(arguments, tiles.settings.parts, grads, stream);
  }
}

}  // namespace nf
