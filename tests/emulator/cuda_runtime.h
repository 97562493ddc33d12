// As much of CUDA's language and runtime as the kernels use.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "fibres.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

using std::fabs;
using std::isfinite;
using std::max;
using std::min;

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w) { return {x, y, z, w}; }
inline float2 make_float2(float x, float y) { return {x, y}; }

namespace emulator {

template <class To, class From>
To bit_cast(From value) {
  To result{};
  memcpy(static_cast<void*>(&result), &value, std::min(sizeof(To), sizeof(From)));
  return result;
}

}  // namespace emulator

inline float __uint_as_float(uint32_t bits) { return emulator::bit_cast<float>(bits); }
inline int __ffs(int value) { return __builtin_ffs(value); }
inline int __clz(int value) { return value ? __builtin_clz(value) : 32; }
inline int __popc(unsigned value) { return __builtin_popcount(value); }
[[noreturn]] inline void __trap() { emulator::abort_kernel("trap"); }

inline void __syncthreads() { emulator::block_barrier(); }
inline void __syncwarp(unsigned = ~0u) { emulator::exchange({}); }

template <class T>
T __shfl_sync(unsigned, T value, int from, int width = 32) {
  int source = (emulator::lane() & -width) | (from & (width - 1));
  return emulator::bit_cast<T>(emulator::exchange(emulator::bit_cast<emulator::Words>(value))[source]);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip) {
  return __shfl_sync(mask, value, emulator::lane() ^ flip);
}

inline unsigned __match_any_sync(unsigned, int value) {
  const emulator::Words* lanes = emulator::exchange(emulator::bit_cast<emulator::Words>(value));
  unsigned peers = 0;
  for (int lane = 0; lane < 32; lane++) peers |= unsigned(lanes[lane].at[0] == uint32_t(value)) << lane;
  return peers;
}

inline unsigned atomicAdd(unsigned* total, unsigned value) { return std::exchange(*total, *total + value); }

template <class T>
T __ldg(const T* from) {
  if (uintptr_t(from) % sizeof(T)) emulator::fail("misaligned load");
  return *from;
}

using cudaStream_t = void*;
using cudaError_t = const char*;
constexpr cudaError_t cudaSuccess = nullptr;

enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor,
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaFuncAttributes {
  int ptxVersion;
};

inline cudaError_t cudaGetLastError() { return std::exchange(emulator::failure, cudaSuccess); }
inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const auto& card = emulator::settings;
  const int values[] = {card.multiprocessors, card.shared_bytes, card.shared_bytes + 1024};
  *value = values[attribute];
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
  attributes->ptxVersion = emulator::settings.architecture;
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int bytes) {
  return bytes > emulator::settings.shared_bytes ? "invalid argument" : cudaSuccess;
}
