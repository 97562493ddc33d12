// The two ends of the fused tier: the only code that knows the caller's node order, dtypes and ragged edges.
#include "cuda/elements.cuh"
#include "cuda/fused_layout.cuh"

namespace nf {
namespace {

constexpr int kPackThreads = 384;  // a piece each in the narrowest image of rows
constexpr int kPiece = 8;          // numbers per thread: one row of an 8x8 block

// Part of one row of one image.
struct Piece {
  int64_t image;
  int row, column;
  int offset;  // in its plane, in units of 16 bytes
};

template <class Read>
NF_INLINE void write_piece(const Tiling& t, char* images, int width, Piece piece, Read read) {
  float v[kPiece];
  NF_UNROLL
  for (int i = 0; i < kPiece; i++) v[i] = read(piece.column + i);
  auto take = [&](int i) { return t.half ? take_plane<true>(v[i], v[i + 1]) : take_plane<false>(v[i], v[i + 1]); };
  for (int plane = 0; plane < t.planes; plane++) {
    auto words = reinterpret_cast<uint4*>(images + (piece.image * t.planes + plane) * plane_bytes(width));
    words[piece.offset] = make_uint4(take(0), take(2), take(4), take(6));
  }
}

// An infinite feature or bias only saturates gates, but here it would meet the padding's zeros and give NaN.
NF_INLINE float made_finite(const Tiling& t, float value) {
  return clamp_logit<DeviceMath<float>>(value, t.half ? 65504.f : 1e30f);
}

NF_INLINE void pack_rows(const Tiling& t, Buffer x, char* images, Piece piece) {
  int64_t row = piece.image * kImageRows + piece.row;
  write_piece(t, images, t.width, piece, [&](int k) {
    if (row >= t.call.rows || k > t.features) return 0.f;
    return k < t.features ? made_finite(t, load<float>(x, row * t.features + k)) : 1.f;
  });
}

NF_INLINE void pack_grads(const Tiling& t, Buffer grad, char* images, Piece piece) {
  int64_t row = piece.image % t.row_tiles * kImageRows + piece.row;
  int64_t first = piece.image / t.row_tiles * t.columns;
  int64_t per_row = t.call.heads * t.call.outputs;
  write_piece(t, images, kFusedOutputs, piece, [&](int k) {
    bool exists = row < t.call.rows && k < t.columns && first + k < per_row;
    return exists ? load<float>(grad, row * per_row + first + k) : 0.f;
  });
}

NF_INLINE void pack_splits(const Tiling& t, Buffer weight, Buffer bias, char* images, Piece piece) {
  int64_t node = t.locate(int(piece.image), piece.row).node;
  write_piece(t, images, t.width, piece, [&](int k) {
    if (node >= 0 && k < t.features) return load<float>(weight, node * t.features + k);
    return node >= 0 && k == t.features && bias.data ? made_finite(t, load<float>(bias, node)) : 0.f;
  });
}

NF_INLINE void pack_leaves(const Tiling& t, Buffer leaves, char* images, Piece piece) {
  Place place = t.locate(int(piece.image), piece.row);
  write_piece(t, images, kFusedOutputs, piece, [&](int k) {
    int c = k - place.column;
    bool exists = place.leaf >= 0 && c >= 0 && c < t.call.outputs;
    return exists ? load<float>(leaves, place.leaf * t.call.outputs + c) : 0.f;
  });
}

__host__ __device__ inline int64_t grad_images(const Tiling& t, Buffer grad) {
  return grad.data ? int64_t(t.bundles) * t.row_tiles : 0;
}

// One block per image of rows, per image of grads and per tile: a single launch packs them all.
__global__ void __launch_bounds__(kPackThreads) pack_kernel(Tiling t, Forest in, Buffer grad, Images images) {
  auto for_each_piece = [&](int64_t image, int width, auto pack_piece) {
    for (int offset = threadIdx.x; offset < plane_bytes(width) / 16; offset += kPackThreads) {
      pack_piece(Piece{image, offset / width * 8 + offset % 8, offset % width / 8 * kPiece, offset});
    }
  };
  int64_t grad_image = int64_t(blockIdx.x) - t.row_tiles;
  int64_t tile = grad_image - grad_images(t, grad);
  if (grad_image < 0) {
    for_each_piece(blockIdx.x, t.width, [&](Piece piece) { pack_rows(t, in.x, images.rows, piece); });
  } else if (tile < 0) {
    for_each_piece(grad_image, kFusedOutputs, [&](Piece piece) { pack_grads(t, grad, images.grads, piece); });
  } else {
    for_each_piece(tile, t.width, [&](Piece piece) { pack_splits(t, in.weight, in.bias, images.splits, piece); });
    for_each_piece(tile, kFusedOutputs, [&](Piece piece) { pack_leaves(t, in.leaves, images.leaves, piece); });
  }
}

// The mean over trees of one entry of the partial results `first` to `last`, inclusive.
NF_INLINE float mean_of_parts(const SweepArguments& a, Pass pass, int64_t first, int64_t last, int64_t row,
                              int column) {
  const Tiling& t = a.tiling;
  int64_t rows = int64_t(pass == Pass::kParameterGradient ? t.tiles : t.row_tiles) * kImageRows;
  float sum = 0;
  for (int64_t part = first; part <= last; part++)
    sum += a.partial[(part * rows + row) * partial_width(pass, t) + column];
  return sum * a.tree_share;
}

NF_INLINE float unscale_reach(const Tiling& t, float sum) { return t.half ? sum / kHalfReachScale : sum; }

__global__ void __launch_bounds__(kThreads) finish_output_kernel(SweepArguments a, Buffer out) {
  const Tiling& t = a.tiling;
  int64_t per_row = t.call.heads * t.call.outputs;
  int64_t index = thread_number();
  if (index >= t.call.rows * per_row) return;
  int64_t column = index % per_row;
  int bundle = int(column / t.columns);
  int first = bundle * t.tiles_per_bundle / a.per_part;
  int last = ((bundle + 1) * t.tiles_per_bundle - 1) / a.per_part;
  float mean = mean_of_parts(a, Pass::kOutput, bundle + first, bundle + last, index / per_row, int(column % t.columns));
  store(out, index, unscale_reach(t, mean));
}

__global__ void __launch_bounds__(kThreads) finish_input_kernel(SweepArguments a, int parts, Buffer dx) {
  const Tiling& t = a.tiling;
  int64_t index = thread_number();
  if (index >= t.call.rows * t.features) return;
  store(dx, index, mean_of_parts(a, Pass::kInputGradient, 0, parts - 1, index / t.features, int(index % t.features)));
}

__global__ void __launch_bounds__(kThreads) finish_parameters_kernel(SweepArguments a, int parts, Forest grads) {
  const Tiling& t = a.tiling;
  int per_slot = t.features + 1 + int(t.call.outputs);
  int64_t slot = thread_number() / per_slot;
  int k = int(thread_number() % per_slot);
  if (slot >= int64_t(t.tiles) * kImageRows) return;
  Place place = t.locate(int(slot / kImageRows), int(slot % kImageRows));
  auto mean = [&](int column) { return mean_of_parts(a, Pass::kParameterGradient, 0, parts - 1, slot, column); };
  if (k < t.features) {
    if (place.node >= 0 && grads.weight.data) store(grads.weight, place.node * t.features + k, mean(k));
  } else if (k == t.features) {
    if (place.node >= 0 && grads.bias.data) store(grads.bias, place.node, mean(k));
  } else if (place.leaf >= 0 && grads.leaves.data) {
    int c = k - t.features - 1;
    store(grads.leaves, place.leaf * t.call.outputs + c, unscale_reach(t, mean(t.width + place.column + c)));
  }
}

}  // namespace

void pack(const Tiling& t, Forest in, Buffer grad, Images images, Stream stream) {
  int64_t blocks = t.row_tiles + grad_images(t, grad) + t.tiles;
  launch(pack_kernel, dim3(unsigned(blocks)), dim3(kPackThreads), 0, stream, t, in, grad, images);
}

void finish_output(const SweepArguments& sweep, Buffer out, Stream stream) {
  const Call& call = sweep.tiling.call;
  launch_threads(finish_output_kernel, call.rows * call.heads * call.outputs, stream, sweep, out);
}

void finish_input_gradient(const SweepArguments& sweep, int parts, Buffer dx, Stream stream) {
  launch_threads(finish_input_kernel, sweep.tiling.call.rows * sweep.tiling.features, stream, sweep, parts, dx);
}

void finish_parameter_gradients(const SweepArguments& sweep, int parts, Forest grads, Stream stream) {
  const Tiling& t = sweep.tiling;
  int64_t count = int64_t(t.tiles) * kImageRows * (t.features + 1 + t.call.outputs);
  launch_threads(finish_parameters_kernel, count, stream, sweep, parts, grads);
}

}  // namespace nf
