// What native code knows of a torch tensor. The modules do not link libtorch.
#pragma once

#include <cstdint>

namespace nf {

enum class DType { kFloat32, kFloat64, kBFloat16, kFloat16, kInt32, kInt64, kUInt8 };

// A contiguous tensor, or None. Sizes travel beside it.
struct Buffer {
  void* data = nullptr;
  DType dtype = DType::kFloat32;

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// Where a GPU kernel runs: the tensors' device and torch's current stream on it.
struct Stream {
  int device = 0;
  void* handle = nullptr;
};

}  // namespace nf
