// How the fused tier lays a forest out for the tensor cores.
//
// An "image" is 64 rows of 16-bit numbers in 8x8 blocks, one copy per plane. There are four kinds:
//   rows   [x, 1]          one per 64 rows of the batch
//   splits [weight, bias]  one per "tile" of 64 slots: a subtree of depth 6, or several whole trees
//   leaves                 one per tile
//   grads                  one per bundle and 64 rows of the batch
// A "bundle" is a run of tiles that add up to the same 16 output columns. It is one head, or several heads of one
// small tree each (which is what per-tree outputs are), with their leaves in separate columns.
#pragma once

#include "cuda/products.cuh"
#include "cuda/walk.cuh"

namespace nf {

constexpr int kImageRows = 64;

__host__ __device__ constexpr int plane_bytes(int width) { return kImageRows * width * 2; }

// Where a tile's slot belongs: its rows in weight and leaves, or -1, and the first column of its outputs.
struct Place {
  int64_t node, leaf;
  int column;
};

struct Tiling {
  Call call;
  int features;
  int width;  // of the rows and splits images
  int planes;
  bool half;
  int levels;
  int heads_per_bundle;
  int columns;  // outputs per bundle
  int bundles;
  int tiles_per_bundle;
  int tiles;
  int row_tiles;
  int64_t subtrees_per_bundle;
  int64_t subtrees;

  // Tensor-core columns 2q and 2q + 1 of every eight go to lane q. This order gives a lane 16 neighbouring slots.
  static NF_INLINE int slot_in_column(int column) { return (column >> 1 & 3) * 16 + (column >> 3) * 2 + (column & 1); }

  NF_INLINE Place locate(int tile, int column) const {
    int bundle = tile / tiles_per_bundle;
    int64_t slot = int64_t(tile % tiles_per_bundle) * kImageRows + slot_in_column(column);
    int64_t leaf = (bundle * subtrees_per_bundle << levels) + slot;
    if (slot >> levels >= subtrees_per_bundle || leaf >> levels >= subtrees) return {-1, -1, 0};
    int position = int(leaf & ((1 << call.depth) - 1));
    bool is_node = position & ((1 << levels) - 1);
    int64_t node = (leaf >> call.depth) * ((1 << call.depth) - 1) + node_in_slot(position | !is_node, call.depth);
    return {is_node ? node : -1, leaf, heads_per_bundle > 1 ? int((slot >> levels) * call.outputs) : 0};
  }
};

struct Images {
  char *rows, *splits, *leaves, *grads;
};

struct SweepArguments {
  Tiling tiling;
  Images images;
  const float* roots;
  float* droots;
  float tree_share;  // 1 / trees
  float* partial;
  int per_part;
};

// fp16 would flush a small reach to zero, so it is scaled up before rounding. It never exceeds 1 there, because
// calls with tree weights use bf16 planes.
constexpr float kHalfReachScale = 1 << 14;

// The partial sums of a pass are [part, image, 64, this many] floats. In the output pass, "part" is the block's
// part plus the bundle, which differs for every run of tiles that a block adds up.
__host__ __device__ inline int partial_width(Pass pass, const Tiling& tiling) {
  if (pass == Pass::kOutput) return (tiling.columns + 1) / 2 * 2;
  return tiling.width + (pass == Pass::kParameterGradient ? kFusedOutputs : 0);
}

// A sweep's shared memory: two stages of what the block streams, then each warpgroup's own images.
struct SharedPlan {
  int wide, narrow;  // bytes in an image
  int stage;
  int kept;
  int warpgroup;  // the kept images, two stages of grads, and a square for transposing

  __host__ __device__ constexpr SharedPlan(Pass pass, int width, int planes)
      : wide(planes * plane_bytes(width)),
        narrow(planes * plane_bytes(kFusedOutputs)),
        stage(pass == Pass::kParameterGradient ? wide : wide + narrow),
        kept(pass == Pass::kParameterGradient ? wide + narrow : wide),
        warpgroup(kept + (pass == Pass::kOutput ? 0 : 2 * narrow) +
                  (pass == Pass::kParameterGradient ? planes * plane_bytes(kImageRows) : 0)) {}
};

// One compiled sweep, and how many of its warpgroups fit a multiprocessor's registers.
struct SweepKernel {
  void (*function)(SweepArguments);
  int resident;
};

// Feature counts, plus one for the bias, are rounded up to one of these. Only one plane leaves room for the last two.
constexpr int kWidths[] = {48, 80, 112, 144, 208, 272};
constexpr int compiled_widths(int planes) { return planes == 1 ? 6 : 4; }

// Each is in a file of its own, so that they compile in parallel.
SweepKernel bf16_sweep(Pass pass, int width);
SweepKernel fp16_sweep(Pass pass, int width);
SweepKernel two_plane_sweep(Pass pass, int width);
SweepKernel three_plane_sweep(Pass pass, int width);

// `grad` may be None.
void pack(const Tiling& tiling, Forest in, Buffer grad, Images images, Stream stream);

// Add up a sweep's partial sums, and write them in the caller's layout and dtype.
void finish_output(const SweepArguments& sweep, Buffer out, Stream stream);
void finish_input_gradient(const SweepArguments& sweep, int parts, Buffer dx, Stream stream);
void finish_parameter_gradients(const SweepArguments& sweep, int parts, Forest grads, Stream stream);

}  // namespace nf
