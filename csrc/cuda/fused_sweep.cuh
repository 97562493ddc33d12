// The fused kernel. Nothing of size rows x trees x leaves reaches memory: backward recomputes it.
//
// Each warpgroup keeps one image in shared memory while its block streams images of the other kind past it.
// For each pair it multiplies out 64 x 64 logits, walks them in registers, and multiplies the result into its sums:
//
//   pass                keeps   streams  sums
//   output              rows    tiles    reach * leaves
//   input gradient      rows    tiles    dz * splits
//   parameter gradient  a tile  rows     dz^T * rows and reach^T * grads
#pragma once

#include "cuda/fused_layout.cuh"
#include "cuda/launch_rules.h"

namespace nf {

template <class Format, int kWidth, Pass kPass>
class Sweep {
 public:
  static constexpr int kPlanes = Format::kPlanes;
  static constexpr bool kGrad = kPass != Pass::kOutput;
  static constexpr bool kKeepsTile = kPass == Pass::kParameterGradient;
  static constexpr int kSumWidth = !kGrad ? kFusedOutputs : kKeepsTile ? kWidth + kFusedOutputs : kWidth;
  static constexpr SharedPlan kPlan{kPass, kWidth, kPlanes};
  // The warpgroup's 64 x kSumWidth sums are spread over 128 threads, and so take kSumWidth / 2 registers of each.
  static constexpr int kResident = resident_warpgroups(kSumWidth / 2, kPlanes, kGrad, 2 * kPlan.stage, kPlan.warpgroup);

  NF_INLINE explicit Sweep(const SweepArguments& arguments) : a_(arguments), t_(arguments.tiling) {
    // The shuffle tells the compiler that the value is uniform, which keeps descriptors in uniform registers.
    int warpgroup = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
    int wanted = blockIdx.x * (blockDim.x / kWarpgroup) + warpgroup;
    // A warpgroup with no image of its own repeats the last one, and writes nothing.
    writes_ = wanted < kept_count();
    kept_ = writes_ ? wanted : kept_count() - 1;
    base_ = shared_address(shared_memory());
    own_ = base_ + 2 * kStageBytes + warpgroup * kWarpgroupBytes;
  }

  NF_INLINE void run() {
    int first = blockIdx.y * a_.per_part;
    int last = min(kKeepsTile ? t_.row_tiles : t_.tiles, first + a_.per_part);
    copy_images<kKeepsTile, kWarpgroup>(own_, kept_, threadIdx.x % kWarpgroup);
    if constexpr (kPlanes > 1) {
      add_chain(first, last, false);  // ordinary additions carry these sums
    } else {
      constexpr int kChainImages = kLongestChain / kImageRows;
      for (int start = first; start < last; start += kChainImages) {
        if (start > first) __syncthreads();  // the stages are about to be refilled
        add_chain(start, start + min(last - start, kChainImages), start > first);
      }
    }
  }

 private:
  static constexpr int kWideBytes = kPlan.wide;
  static constexpr int kNarrowBytes = kPlan.narrow;
  static constexpr int kStageBytes = kPlan.stage;
  static constexpr int kKeptBytes = kPlan.kept;
  static constexpr int kWarpgroupBytes = kPlan.warpgroup;
  static constexpr int kSlots = 16;  // per thread and row: four lanes share a row's 64, and a thread has two rows

  // A 64 x 64 matrix, rounded to planes, in the registers of a product's first operand: two numbers a word.
  using Square = uint32_t[kPlanes][kSlots];

  NF_INLINE int kept_count() const { return kKeepsTile ? t_.tiles : t_.row_tiles; }
  static NF_INLINE int warp() { return threadIdx.x / 32 % 4; }
  static NF_INLINE int lane() { return threadIdx.x % 32; }
  static NF_INLINE int first_row() { return warp() * 16 + lane() / 4; }  // the other is 8 further

  // ---- Loading ----

  // The count of threads is a constant, so that each copy is one instruction with a fixed offset.
  template <int kBytes, int kCopiers>
  static NF_INLINE void copy_image(uint32_t to, const char* images, int64_t index, int thread) {
    const char* from = images + index * kBytes + thread * 16;
    NF_UNROLL
    for (int at = 0; at < kBytes; at += kCopiers * 16) {
      if (at + kCopiers * 16 <= kBytes || at + thread * 16 < kBytes)
        copy_16_bytes_async(to + thread * 16 + at, from + at);
    }
  }

  template <bool kTile, int kCopiers>
  NF_INLINE void copy_images(uint32_t to, int index, int thread) const {
    copy_image<kWideBytes, kCopiers>(to, kTile ? a_.images.splits : a_.images.rows, index, thread);
    if (kTile) copy_image<kNarrowBytes, kCopiers>(to + kWideBytes, a_.images.leaves, index, thread);
  }

  template <int kCopiers = most_warpgroups(kResident) * kWarpgroup>
  NF_INLINE void copy_streamed(int stage, int streamed) const {
    if constexpr (kCopiers > kWarpgroup) {
      if (blockDim.x < kCopiers) return copy_streamed<kCopiers - kWarpgroup>(stage, streamed);
    }
    copy_images<!kKeepsTile, kCopiers>(base_ + stage * kStageBytes, streamed, threadIdx.x);
  }

  NF_INLINE uint32_t grads_address(int stage) const { return own_ + kKeptBytes + stage * kNarrowBytes; }

  NF_INLINE void prefetch(int stage, int streamed, int bundle) const {
    copy_streamed(stage, streamed);
    if (!kGrad) return;
    int64_t index = int64_t(bundle) * t_.row_tiles + (kKeepsTile ? streamed : kept_);
    copy_image<kNarrowBytes, kWarpgroup>(grads_address(stage), a_.images.grads, index, threadIdx.x % kWarpgroup);
  }

  // ---- Operands: an image, K columns wide, as either side of a product ----

  template <int K>
  struct Image {
    uint32_t address;  // in units of 16 bytes
    NF_INLINE View<false> operator()(int plane) const { return plain(address + plane * plane_bytes(K) / 16, K); }
    NF_INLINE View<false> operator()(int plane, int k) const { return (*this)(plane).at(0, k); }
  };

  template <int K>
  struct TransposedImage {
    uint32_t address;
    NF_INLINE View<true> operator()(int plane) const { return transposed(address + plane * plane_bytes(K) / 16, K); }
    NF_INLINE View<true> operator()(int plane, int k) const { return (*this)(plane).at(0, k); }
  };

  // total += square * image
  template <int K>
  static NF_INLINE void add_product(float* total, Square& square, uint32_t image) {
    NF_UNROLL
    for (int plane = 0; plane < kPlanes; plane++) pin_all<kSlots>(square[plane]);
    auto fragment = [&](int plane, int k) {
      const uint32_t* words = square[plane] + k / 4;
      return make_uint4(words[0], words[1], words[2], words[3]);
    };
    accumulate<Format, K>(total, fragment, TransposedImage<K>{image});
  }

  // total += square^T * image. The row axis becomes k by way of shared memory.
  template <int K>
  NF_INLINE void add_transposed_product(float* total, Square& square, uint32_t image) const {
    uint32_t address = grads_address(2);
    NF_UNROLL
    for (int plane = 0; plane < kPlanes; plane++) {
      auto words = reinterpret_cast<uint32_t*>(shared_memory() + (address - base_) + plane * plane_bytes(kImageRows));
      NF_UNROLL
      for (int j = 0; j < kSlots; j++) words[((2 * warp() + j % 2) * 8 + j / 2) * 32 + lane()] = square[plane][j];
    }
    publish();
    accumulate<Format, K>(total, TransposedImage<kImageRows>{address / 16}, TransposedImage<K>{image});
  }

  // ---- The trees ----

  // The weights of one row's subtrees in one tile.
  struct Roots {
    int64_t first = 0;  // in a_.roots
    int count = 0;
    float own = 1;  // of this thread's first slot; loaded early, so that the products hide the wait
  };

  NF_INLINE int subtree_of(int own_slot) const { return (lane() % 4 * kSlots + own_slot) >> t_.levels; }

  NF_INLINE float load_root(const Roots& roots, int own_slot) const {
    return subtree_of(own_slot) < roots.count ? a_.roots[roots.first + subtree_of(own_slot)] : 0.f;
  }

  NF_INLINE Roots find_roots(int64_t row, int tile, int bundle) const {
    Roots roots;
    if (!a_.roots) return roots;
    int64_t start = bundle * t_.subtrees_per_bundle;
    int64_t end = min(start + t_.subtrees_per_bundle, t_.subtrees);
    start += int64_t(tile - bundle * t_.tiles_per_bundle) << (kSubtreeDepth - t_.levels);
    roots.first = row * t_.subtrees + start;
    roots.count = row < t_.call.rows ? int(min(end - start, int64_t(kImageRows))) : 0;
    roots.own = load_root(roots, 0);
    return roots;
  }

  // Walks one of this thread's two rows, and rounds its reach and dz into their squares.
  NF_INLINE void walk_row(int half, const float* z, const float* value, const Roots& roots, Square& reaches,
                          Square& dzs) const {
    float own_z[kSlots], own_value[kSlots], reach[kSlots], dz[kSlots];
    NF_UNROLL
    for (int slot = 0; slot < kSlots; slot++) {
      int i = slot / 2 * 4 + half * 2 + slot % 2;
      own_z[slot] = z[i];
      own_value[slot] = kGrad ? value[i] : 0;
    }

    auto root = [&](int own_slot, float gradient) {
      if (kPass == Pass::kInputGradient && a_.droots) {
        bool is_first_lane = (lane() % 4 * kSlots & ((1 << t_.levels) - 1)) == 0;
        if (writes_ && is_first_lane && subtree_of(own_slot) < roots.count) {
          a_.droots[roots.first + subtree_of(own_slot)] = gradient * a_.tree_share;
        }
      }
      return own_slot > 0 && a_.roots ? load_root(roots, own_slot) : roots.own;
    };

    Split<float> splits[kSlots];
    split_all<kSlots>(t_.call.gate, own_z, splits);
    walk<kSlots, 4, kGrad>(splits, own_value, t_.levels, root, reach, dz);

    NF_UNROLL
    for (int j = 0; j < kSlots; j += 2) {
      if (Format::kHalf) {
        reach[j] *= kHalfReachScale;
        reach[j + 1] *= kHalfReachScale;
      }
      NF_UNROLL
      for (int plane = 0; plane < kPlanes; plane++) {
        reaches[plane][j + half] = take_plane<Format::kHalf>(reach[j], reach[j + 1]);
        dzs[plane][j + half] = take_plane<Format::kHalf>(dz[j], dz[j + 1]);
      }
    }
  }

  NF_INLINE void add_pair(float* total, int stage, int streamed, int bundle) const {
    uint32_t current = base_ + stage * kStageBytes;
    uint32_t rows = (kKeepsTile ? current : own_) / 16;
    uint32_t splits = (kKeepsTile ? own_ : current) / 16;
    uint32_t leaves = splits + kWideBytes / 16;
    uint32_t grads = grads_address(stage) / 16;

    int64_t row = int64_t(kKeepsTile ? streamed : kept_) * kImageRows + first_row();
    int tile = kKeepsTile ? kept_ : streamed;
    Roots roots[2] = {find_roots(row, tile, bundle), find_roots(row + 8, tile, bundle)};

    float z[2 * kSlots], value[2 * kSlots];
    begin_products();
    product<Format, kImageRows, kWidth>(z, Image<kWidth>{rows}, Image<kWidth>{splits}, false);
    if constexpr (kGrad) {
      product<Format, kImageRows, kFusedOutputs>(value, Image<kFusedOutputs>{grads}, Image<kFusedOutputs>{leaves},
                                                 false);
    }
    end_products();
    pin_all<2 * kSlots>(z);
    if constexpr (kGrad) pin_all<2 * kSlots>(value);

    Square reaches, dzs;
    NF_UNROLL
    for (int half = 0; half < 2; half++) walk_row(half, z, value, roots[half], reaches, dzs);

    if constexpr (kKeepsTile) {
      add_transposed_product<kFusedOutputs>(total + kWidth / 2, reaches, grads);
      __syncthreads();
      add_transposed_product<kWidth>(total, dzs, rows);
    } else if constexpr (kGrad) {
      add_product<kWidth>(total, dzs, splits);
    } else {
      add_product<kFusedOutputs>(total, reaches, leaves);
    }
  }

  // ---- The sums ----

  // Adds up the streamed images from `first` to before `last`, which may continue the block's previous chain.
  NF_INLINE void add_chain(int first, int last, bool continues) const {
    int bundle = (kKeepsTile ? kept_ : first) / t_.tiles_per_bundle;
    prefetch(0, first, bundle);

    float total[kSumWidth / 2] = {};
    for (int streamed = first; streamed < last; streamed++) {
      int stage = (streamed - first) % 2;
      bool ends_bundle = !kKeepsTile && streamed + 1 == (bundle + 1) * t_.tiles_per_bundle;
      wait_for_copies();
      publish();
      if (streamed + 1 < last) prefetch(1 - stage, streamed + 1, bundle + ends_bundle);
      add_pair(total, stage, streamed, bundle);
      if (!kGrad && (ends_bundle || streamed + 1 == last)) {
        flush(total, blockIdx.y + bundle, continues && bundle * t_.tiles_per_bundle < first);
      }
      bundle += ends_bundle;
    }
    if (kGrad) flush(total, blockIdx.y, continues);
  }

  // Writes the sums as partial result number `part`, or adds them to what this thread wrote there, and clears them.
  NF_INLINE void flush(float* total, int64_t part, bool adds) const {
    int width = kGrad ? kSumWidth : partial_width(kPass, t_);
    float* out = a_.partial + ((part * kept_count() + kept_) * kImageRows + first_row()) * width;
    auto for_each_pair = [&](auto visit) {
      NF_UNROLL
      for (int j = 0; j < kSumWidth / 4; j++) {
        int column = j / 2 * 8 + lane() % 4 * 2;
        auto stored = reinterpret_cast<float2*>(out + j % 2 * 8 * width + column);
        if (writes_ && column < width) visit(*stored, total[2 * j], total[2 * j + 1]);
      }
    };
    if (adds) for_each_pair([](float2 stored, float& x, float& y) { x += stored.x, y += stored.y; });
    for_each_pair([](float2& stored, float x, float y) { stored = make_float2(x, y); });
    NF_UNROLL
    for (int i = 0; i < kSumWidth / 2; i++) total[i] = 0;
    if (!kGrad) pin_all<kSumWidth / 2>(total);
  }

  const SweepArguments& a_;
  const Tiling& t_;
  int kept_;
  bool writes_;
  uint32_t base_, own_;  // addresses in shared memory
};

template <class Kind>
__global__ void __launch_bounds__(Kind::kResident* kWarpgroup, 1) sweep(const SweepArguments arguments) {
  if constexpr (kHasTensorCores) Kind(arguments).run();
}

template <class Format, int kWidth, Pass kPass>
SweepKernel compiled_sweep() {
  using Kind = Sweep<Format, kWidth, kPass>;
  return {sweep<Kind>, Kind::kResident};
}

template <class Format, int kIndex = compiled_widths(Format::kPlanes) - 1>
SweepKernel find_sweep(Pass pass, int width) {
  constexpr int kWidth = kWidths[kIndex];
  if constexpr (kIndex > 0) {
    if (width < kWidth) return find_sweep<Format, kIndex - 1>(pass, width);
  }
  if (pass == Pass::kOutput) return compiled_sweep<Format, kWidth, Pass::kOutput>();
  if (pass == Pass::kInputGradient) return compiled_sweep<Format, kWidth, Pass::kInputGradient>();
  return compiled_sweep<Format, kWidth, Pass::kParameterGradient>();
}

}  // namespace nf
