// What native code knows of a torch tensor. The modules do not link libtorch.
#pragma once

#include <cstdint>
#include <functional>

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

// Memory from torch's allocator, which lasts until the bound function returns. Taking it needs the GIL.
struct Scratch {
  std::function<void*(int64_t bytes)> allocate;

  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(allocate(count * int64_t(sizeof(T))));
  }
};

}  // namespace nf
