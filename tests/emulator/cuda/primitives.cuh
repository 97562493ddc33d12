// The twin of csrc/cuda/primitives.cuh. Copies and wgmma stay pending until they are waited for, as on a GPU.
#pragma once

#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "gates.h"
#include "tensor_cores.h"

#define NF_UNROLL
#define NF_UNROLL_TWICE
#define NF_UNROLL_FOUR_TIMES
#define NF_KEEP_LOOP
#undef NF_INLINE
#define NF_INLINE inline

// Read at run time, so that one build covers both kinds of tensor-core instruction.
#define kHasWgmma (emulator::settings.architecture == 90)

namespace nf {

constexpr bool kHasTensorCores = true;

template <class... Parameters, class... Arguments>
void start_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t,
                  Arguments... arguments) {
  emulator::run(grid, block, shared_bytes, [&] { kernel(arguments...); });
}

inline void fail_assertion(const char* message) { emulator::fail(message); }

template <class T, class From>
T& aligned_as(From* pointer) {
  if (uintptr_t(pointer) % alignof(T)) emulator::abort_kernel("misaligned access");
  return *reinterpret_cast<T*>(pointer);
}

inline char* shared_memory() { return emulator::shared_bytes_at(0, 0); }
inline uint32_t shared_address(const void* pointer) { return static_cast<const char*>(pointer) - shared_memory(); }

inline void copy_16_bytes_async(uint32_t to, const void* from) {
  if (to % 16 || uintptr_t(from) % 16) emulator::abort_kernel("misaligned copy");
  char* place = emulator::shared_bytes_at(to, 16);
  memset(place, -1, 16);
  emulator::defer(emulator::Queue::kCopies, [=] { memcpy(place, from, 16); });
}

inline void wait_for_copies() { emulator::complete(emulator::Queue::kCopies); }
inline void publish() { __syncthreads(); }

inline float flushed(float v) { return std::fpclassify(v) == FP_SUBNORMAL ? std::copysign(0.f, v) : v; }
inline float min_keeping_nan(float a, float b) { return a > b ? b : a; }
inline float fast_exp2(float v) { return flushed(std::exp2(v)); }
inline float fast_reciprocal(float v) { return flushed(1 / flushed(v)); }
inline float fast_sqrt(float v) { return std::sqrt(flushed(v)); }

template <bool kTransposed>
uint4 load_matrices(uint32_t address) {
  return emulator::ldmatrix(address, kTransposed);
}

template <bool kHalf>
void mma(float* d, uint4 a, uint32_t b0, uint32_t b1) {
  if (emulator::settings.architecture < 80) emulator::abort_kernel("this card has no mma.sync of this shape");
  emulator::mma(kHalf, d, a, b0, b1);
}

template <bool kHalf, int N, bool kTransposedA, bool kTransposedB>
void wgmma_shared(float* d, uint64_t a, uint64_t b, int add) {
  emulator::wgmma(kHalf, N, d, emulator::Descriptor{a, kTransposedA}, {b, kTransposedB}, add);
}

template <bool kHalf, int N, bool kTransposedB>
void wgmma_registers(float* d, uint4 a, uint64_t b, int add) {
  emulator::wgmma(kHalf, N, d, a, {b, kTransposedB}, add);
}

inline void begin_products() {}
inline void end_products() { emulator::complete(emulator::Queue::kProducts); }
inline void pin(float&) {}
inline void pin(uint32_t&) {}

}  // namespace nf
