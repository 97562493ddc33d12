// The start of the fused tier: from the caller's node order, dtypes and ragged edges to images.
#include "cuda/fused_layout.cuh"
#include "cuda/runs.cuh"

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

using Numbers = float[kPiece];

// v[i] = tensor[first + i] for i from `begin` to before `end`, and 0 elsewhere. All the loads are in flight together.
NF_INLINE void read(Buffer tensor, int64_t first, int begin, int end, Numbers& v) {
  with_pointer<float>(tensor, [&](auto* from) {
    using T = std::remove_pointer_t<decltype(from)>;
    if (begin <= 0 && end >= kPiece && uintptr_t(from + first) % 16 == 0)
      return load_runs<kPiece, 1>(from, {first, 0, 1}, v);
    T raw[kPiece];
    NF_UNROLL
    for (int i = 0; i < kPiece; i++) raw[i] = i >= begin && i < end ? from[first + i] : T(0.f);
    NF_UNROLL
    for (int i = 0; i < kPiece; i++) v[i] = float(raw[i]);
  });
}

NF_INLINE void write_piece(const Tiling& t, char* images, int width, Piece piece, Numbers& v) {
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
  int features = row < t.call.rows ? t.features - piece.column : -1;  // from this piece on
  Numbers v;
  read(x, row * t.features + piece.column, 0, features, v);
  NF_UNROLL
  for (int i = 0; i < kPiece; i++) v[i] = i == features ? 1.f : made_finite(t, v[i]);
  write_piece(t, images, t.width, piece, v);
}

NF_INLINE void pack_grads(const Tiling& t, Buffer grad, char* images, Piece piece) {
  int64_t row = piece.image % t.row_tiles * kImageRows + piece.row;
  int64_t first = piece.image / t.row_tiles * t.columns;
  int64_t per_row = t.call.heads * t.call.outputs;
  int columns = row < t.call.rows ? int(min(per_row - first, int64_t(t.columns))) : 0;
  Numbers v;
  read(grad, row * per_row + first + piece.column, 0, columns - piece.column, v);
  write_piece(t, images, kFusedOutputs, piece, v);
}

NF_INLINE void pack_splits(const Tiling& t, Buffer weight, Buffer bias, char* images, Piece piece) {
  int64_t node = t.locate(int(piece.image), piece.row).node;
  int features = node >= 0 ? t.features - piece.column : -1;  // from this piece on
  Numbers v;
  read(weight, node * t.features + piece.column, 0, features, v);
  if (bias.data && features >= 0 && features < kPiece) {
    float value = made_finite(t, load<float>(bias, node));
    NF_UNROLL
    for (int i = 0; i < kPiece; i++) v[i] = i == features ? value : v[i];
  }
  write_piece(t, images, t.width, piece, v);
}

NF_INLINE void pack_leaves(const Tiling& t, Buffer leaves, char* images, Piece piece) {
  Place place = t.locate(int(piece.image), piece.row);
  int begin = place.column - piece.column;
  Numbers v;
  read(leaves, place.leaf * t.call.outputs - begin, begin, place.leaf >= 0 ? begin + int(t.call.outputs) : 0, v);
  write_piece(t, images, kFusedOutputs, piece, v);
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

}  // namespace

void pack(const Tiling& t, Forest in, Buffer grad, Images images, Stream stream) {
  int64_t blocks = t.row_tiles + grad_images(t, grad) + t.tiles;
  launch(pack_kernel, dim3(unsigned(blocks)), dim3(kPackThreads), 0, stream, t, in, grad, images);
}

}  // namespace nf
