// What this build can do on a device, found by asking the driver about a kernel.
#include "cuda/device.h"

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

bool has_tensor_cores(Stream stream) { return loaded_code(stream).ptxVersion >= 80; }

}  // namespace nf
