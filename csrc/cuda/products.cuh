// Matrix products of one warpgroup (128 threads) on tensor cores: wgmma on Hopper, mma.sync elsewhere.
//
// A thread's share of d[64, N] is N / 2 floats. Element i is at
//   row 16 * warp + lane / 4 + 8 * (i / 2 % 2), column 8 * (i / 4) + 2 * (lane % 4) + i % 2.
#pragma once

#include "cuda/primitives.cuh"

namespace nf {

constexpr int kWarpgroup = 128;

// How a number reaches the tensor cores: as one fp16, or as a sum of one to three bf16 "planes".
template <bool kIsHalf, int kCount>
struct Planes {
  static constexpr bool kHalf = kIsHalf;
  static constexpr int kPlanes = kCount;
  static_assert(!kHalf || kPlanes == 1);
};

// Rounds two numbers into one word, and leaves in them what the rounding lost.
template <bool kHalf>
NF_INLINE uint32_t take_plane(float& a, float& b) {
  uint32_t bits;
  if constexpr (kHalf) {
    __half2 pair = __floats2half2_rn(a, b);
    memcpy(&bits, &pair, sizeof bits);
  } else {
    __nv_bfloat162 pair = __floats2bfloat162_rn(a, b);
    memcpy(&bits, &pair, sizeof bits);
    a -= __uint_as_float(bits << 16);
    b -= __uint_as_float(bits & 0xffff0000u);
  }
  return bits;
}

// A matrix in shared memory is 8x8 blocks of 128 contiguous bytes, row of blocks after row of blocks.
// A View walks them along m (or n) and k. All three fields count 16 bytes.
template <bool kTransposed>
struct View {
  uint32_t address, m_stride, k_stride;

  NF_INLINE View at(int m, int k) const { return {address + m / 8 * m_stride + k / 8 * k_stride, m_stride, k_stride}; }
  NF_INLINE uint64_t descriptor() const { return uint64_t(m_stride) << 32 | (address + (k_stride << 16)); }
};

// `address` counts 16 bytes, and `width` is the number of columns as stored.
NF_INLINE View<false> plain(uint32_t address, uint32_t width) { return {address, width, 8}; }
NF_INLINE View<true> transposed(uint32_t address, uint32_t width) { return {address, 8, width}; }

template <bool kTransposed>
NF_INLINE uint4 load_blocks(View<kTransposed> view) {
  return load_matrices<kTransposed>((view.address + threadIdx.x % 8) * 16);
}

// d[64, N] (+)= a[64, 16] * b[N, 16]^T, with a in registers.
template <bool kHalf, int N, bool kTransposedB>
NF_INLINE void step(float* d, uint4 a, View<kTransposedB> b, int add) {
  if (kHasWgmma) {
    wgmma_registers<kHalf, N, kTransposedB>(d, a, b.descriptor(), add);
    return;
  }
  if (!add) {
    NF_UNROLL
    for (int i = 0; i < N / 2; i++) d[i] = 0;
  }
  NF_UNROLL
  for (int n = 0; n < N; n += 16) {
    uint4 blocks = load_blocks(b.at(n + (threadIdx.x & 16) / 2, threadIdx.x & 8));
    mma<kHalf>(d + n / 2, a, blocks.x, blocks.y);
    mma<kHalf>(d + n / 2 + 4, a, blocks.z, blocks.w);
  }
}

// The same with a in shared memory.
template <bool kHalf, int N, bool kTransposedA, bool kTransposedB>
NF_INLINE void step(float* d, View<kTransposedA> a, View<kTransposedB> b, int add) {
  if (kHasWgmma) {
    wgmma_shared<kHalf, N, kTransposedA, kTransposedB>(d, a.descriptor(), b.descriptor(), add);
    return;
  }
  int row = threadIdx.x / 32 % 4 * 16 + (threadIdx.x & 8);
  step<kHalf, N>(d, load_blocks(a.at(row, (threadIdx.x & 16) / 2)), b, add);
}

template <int N, class T>
NF_INLINE void pin_all(T* values) {
  NF_UNROLL
  for (int i = 0; i < N; i++) pin(values[i]);
}

// d[64, N] (+)= a * b^T over K, between begin_products and end_products.
// a(plane, k) and b(plane) give the operands. Small terms go first.
template <class Format, int N, int K, class A, class B>
NF_INLINE void product(float* d, A a, B b, bool add) {
  constexpr int kWide = N / 64 * 64;
  NF_UNROLL
  for (int order = Format::kPlanes - 1; order >= 0; order--) {
    NF_UNROLL
    for (int plane = 0; plane <= order; plane++) {
      // Or the assembler for sm_100 loads every plane's fragments first, and spills them.
      if (!kHasWgmma && Format::kPlanes > 1) __syncwarp();
      NF_UNROLL
      for (int k = 0; k < K; k += 16) {
        NF_UNROLL
        for (int n = 0; n < kWide; n += 64) {
          step<Format::kHalf, 64>(d + n / 2, a(plane, k), b(order - plane).at(n, k), add);
        }
        NF_UNROLL
        for (int n = kWide; n < N; n += 16) {
          step<Format::kHalf, 16>(d + n / 2, a(plane, k), b(order - plane).at(n, k), add);
        }
        add = true;
      }
    }
  }
}

// Tensor cores truncate as they accumulate, so a chain of products drifts towards zero, by about 1e-8 for each k.
// After this many, which lose less than rounding to fp16 does, a kernel must set its total aside and start from zero.
constexpr int kLongestChain = 1 << 14;

// total[64, N] += a * b^T over K values of k. With several planes even a short chain would lose too much: each product
// starts from zero, and ordinary additions carry the sum.
template <class Format, int N, int K = 64, class A, class B>
NF_INLINE void accumulate(float* total, A a, B b) {
  constexpr bool kInPlace = Format::kPlanes == 1;
  float fresh[N / 2];
  float* d = kInPlace ? total : fresh;
  begin_products();
  product<Format, N, K>(d, a, b, kInPlace);
  end_products();
  pin_all<N / 2>(d);
  if constexpr (!kInPlace) {
    NF_UNROLL
    for (int i = 0; i < N / 2; i++) total[i] += fresh[i];
  }
}

}  // namespace nf
