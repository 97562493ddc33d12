// Starting kernels: the right device and stream, and errors as exceptions.
#pragma once

#include <stdexcept>
#include <string>

#include "buffer.h"
#include "cuda/primitives.cuh"
#include "trace.h"

namespace nf {

constexpr int kThreads = 256;
constexpr unsigned kAllLanes = ~0u;

template <class T>
__host__ __device__ constexpr T divide_up(T count, T size) {
  return (count + size - 1) / size;
}

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("neuroforest: CUDA error: ") + cudaGetErrorString(error));
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceGuard(const DeviceGuard&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

inline int device_attribute(cudaDeviceAttr attribute, Stream stream) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, stream.device));
  return value;
}

inline int multiprocessors(Stream stream) { return device_attribute(cudaDevAttrMultiProcessorCount, stream); }

inline int shared_bytes_per_block(Stream stream) {
  return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, stream);
}

// Whether the code that this device runs was compiled for tensor cores. A new card may be running old PTX.
bool has_tensor_cores(Stream stream);

inline std::string describe_launch(dim3 grid, dim3 block, size_t shared_bytes) {
  using std::to_string;
  return to_string(grid.x) + " x " + to_string(grid.y) + " blocks of " + to_string(block.x) + " threads" +
         (shared_bytes ? " and " + to_string(shared_bytes >> 10) + " KB" : "");
}

// A kernel with dynamic shared memory must have no static shared memory.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes, Stream stream,
            Arguments... arguments) {
  constexpr size_t kSharedWithoutOptIn = 48 << 10;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if (tracer.note_launch) tracer.note_launch(describe_launch(grid, block, shared_bytes));
  DeviceGuard guard(stream.device);
  if (shared_bytes > kSharedWithoutOptIn) {
    // Always the device's limit, so that threads launching different sizes cannot undo each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_per_block(stream)));
  }
  start_kernel(kernel, grid, block, shared_bytes, static_cast<cudaStream_t>(stream.handle), arguments...);
  check(cudaGetLastError());
}

// Starts at least `count` threads, in blocks of kThreads. Each finds its place with thread_number().
template <class... Parameters, class... Arguments>
void launch_threads(void (*kernel)(Parameters...), int64_t count, Stream stream, Arguments... arguments) {
  int64_t blocks = divide_up<int64_t>(count, kThreads);
  if (blocks > INT32_MAX) throw std::length_error("neuroforest: too much work for one CUDA launch");
  launch(kernel, dim3(unsigned(blocks)), dim3(kThreads), 0, stream, arguments...);
}

NF_INLINE int64_t thread_number() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }

// Splits a thread's number into coordinates, fastest first.
NF_INLINE int64_t take_digit(int64_t& number, int64_t base) {
  int64_t digit = number % base;
  number /= base;
  return digit;
}

}  // namespace nf
