// What this build can do on a device, found by asking the driver about a kernel.
#include "cuda/device.h"

#include <array>
#include <atomic>

#include "cuda/launch.cuh"

namespace nf {
namespace {

__global__ void do_nothing() {}

cudaFuncAttributes loaded_code(Stream stream) {
  DeviceGuard guard(stream.device);
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, do_nothing));
  return attributes;
}

}  // namespace

std::string try_device(Stream stream) {
  try {
    loaded_code(stream);
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

bool has_tensor_cores(Stream stream) {
  static std::array<std::atomic<int>, 128> known;  // by device, and 0 until asked
  bool has_place = size_t(stream.device) < known.size();
  int version = has_place ? known[stream.device].load() : 0;
  if (version == 0) {
    version = loaded_code(stream).ptxVersion;
    if (has_place) known[stream.device] = version;
  }
  return version >= 80;
}

}  // namespace nf
