// Every line of PTX, and the launch syntax. tests/emulator/cuda/primitives.cuh is its twin in plain C++.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "gates.h"

#define NF_UNROLL _Pragma("unroll")
#define NF_UNROLL_TWICE _Pragma("unroll 2")
#define NF_UNROLL_FOUR_TIMES _Pragma("unroll 4")
#define NF_KEEP_LOOP _Pragma("unroll 1")

namespace nf {

// Kernels that multiply on tensor cores must compile to nothing where this is false.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kHasTensorCores = false;
#else
constexpr bool kHasTensorCores = true;
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWgmma = true;
#define NF_WGMMA_ASM(...) asm volatile(__VA_ARGS__)
#else
constexpr bool kHasWgmma = false;
#define NF_WGMMA_ASM(...)
#endif

template <class... Parameters, class... Arguments>
void start_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                  Arguments... arguments) {
  kernel<<<grid, block, shared_bytes, stream>>>(arguments...);
}

// A device-side assertion, as in torch's indexing. NDEBUG does not remove it.
NF_INLINE void fail_assertion(const char* message) {
#ifdef __CUDA_ARCH__
  __assert_fail(message, "neuroforest", 0, "routing");
#endif
}

// The memory at `pointer`, which is aligned for a T, as a T. The emulator checks that.
template <class T, class From>
NF_INLINE T& aligned_as(From* pointer) {
  return *reinterpret_cast<T*>(pointer);
}

// ---- Shared memory ----

NF_INLINE char* shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}

NF_INLINE uint32_t shared_address(const void* pointer) { return uint32_t(__cvta_generic_to_shared(pointer)); }

NF_INLINE void copy_16_bytes_async(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

NF_INLINE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A block barrier, after which tensor cores see what every thread wrote to shared memory.
NF_INLINE void publish() {
  NF_WGMMA_ASM("fence.proxy.async.shared::cta;" :: : "memory");
  __syncthreads();
}

// ---- Fast arithmetic ----

NF_INLINE float min_keeping_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b ? b : a;
#endif
}

NF_INLINE float fast_exp2(float v) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

NF_INLINE float fast_reciprocal(float v) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

NF_INLINE float fast_sqrt(float v) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

// ---- mma.sync: one warp, d[16, 8] += a[16, 16] * b[8, 16]^T ----

// Four 8x8 blocks of 16-bit numbers. Each lane gives the address of one row.
template <bool kTransposed>
NF_INLINE uint4 load_matrices(uint32_t address) {
  uint4 r;
#define NF_LDMATRIX(LAYOUT)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" LAYOUT ".shared.b16 {%0,%1,%2,%3},[%4];" \
               : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)                             \
               : "r"(address))
  if constexpr (kTransposed) {
    NF_LDMATRIX(".trans");
  } else {
    NF_LDMATRIX("");
  }
  return r;
}

template <bool kHalf>
NF_INLINE void mma(float* d, uint4 a, uint32_t b0, uint32_t b1) {
#define NF_MMA(TYPES)                                                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32" TYPES ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                        \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (kHalf) {
    NF_MMA(".f16.f16");
  } else {
    NF_MMA(".bf16.bf16");
  }
}

// ---- wgmma: one warpgroup, d[64, N] (+)= a[64, 16] * b[N, 16]^T, for N of 16 or 64 ----

// clang-format off
#define NF_D8(i) \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define NF_WGMMA_64(TYPES, OPERANDS, ...)                                                     \
  NF_WGMMA_ASM("{.reg .pred p; setp.ne.b32 p, %33, 0; "                                       \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32" TYPES " "                         \
               "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"                     \
               "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, " OPERANDS ";}" \
               : NF_D8(0), NF_D8(8), NF_D8(16), NF_D8(24)                                     \
               : "l"(b), "r"(add), "n"(int(kTransposedB)), __VA_ARGS__)
#define NF_WGMMA_16(TYPES, OPERANDS, ...)                                                     \
  NF_WGMMA_ASM("{.reg .pred p; setp.ne.b32 p, %9, 0; "                                        \
               "wgmma.mma_async.sync.aligned.m64n16k16.f32" TYPES " "                         \
               "{%0,%1,%2,%3,%4,%5,%6,%7}, " OPERANDS ";}"                                    \
               : NF_D8(0)                                                                     \
               : "l"(b), "r"(add), "n"(int(kTransposedB)), __VA_ARGS__)
#define NF_WGMMA(OPERANDS_64, OPERANDS_16, ...)                                               \
  if constexpr (N == 64 && kHalf) { NF_WGMMA_64(".f16.f16", OPERANDS_64, __VA_ARGS__); }      \
  else if constexpr (N == 64) { NF_WGMMA_64(".bf16.bf16", OPERANDS_64, __VA_ARGS__); }        \
  else if constexpr (kHalf) { NF_WGMMA_16(".f16.f16", OPERANDS_16, __VA_ARGS__); }            \
  else { NF_WGMMA_16(".bf16.bf16", OPERANDS_16, __VA_ARGS__); }
// clang-format on

// Both operands are descriptors of shared memory.
template <bool kHalf, int N, bool kTransposedA, bool kTransposedB>
NF_INLINE void wgmma_shared(float* d, uint64_t a, uint64_t b, int add) {
  NF_WGMMA("%35, %32, p, 1, 1, %36, %34", "%11, %8, p, 1, 1, %12, %10", "l"(a), "n"(int(kTransposedA)));
}

template <bool kHalf, int N, bool kTransposedB>
NF_INLINE void wgmma_registers(float* d, uint4 a, uint64_t b, int add) {
  NF_WGMMA("{%35,%36,%37,%38}, %32, p, 1, 1, %34", "{%11,%12,%13,%14}, %8, p, 1, 1, %10", "r"(a.x), "r"(a.y), "r"(a.z),
           "r"(a.w));
}

NF_INLINE void begin_products() { NF_WGMMA_ASM("wgmma.fence.sync.aligned;" :: : "memory"); }

NF_INLINE void end_products() {
  NF_WGMMA_ASM("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" :: : "memory");
}

// Keep the compiler from moving an asynchronous product's registers across the fence or the wait.
NF_INLINE void pin(float& v) { asm volatile("" : "+f"(v)::"memory"); }
NF_INLINE void pin(uint32_t& v) { asm volatile("" : "+r"(v)::"memory"); }

}  // namespace nf
