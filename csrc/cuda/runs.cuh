// Runs of neighbouring numbers, moved in the widest loads and stores that their size allows.
#pragma once

#include <cstring>

#include "cuda/elements.cuh"

namespace nf {

// Tensors start on a 16-byte boundary, so a run that starts at a multiple of N has this alignment.
constexpr int run_alignment(int bytes) { return bytes % 16 ? bytes & -bytes : 16; }

template <class T, int N>
struct alignas(run_alignment(N * sizeof(T))) Run {
  T at[N];
};

// Calls body(pointer) with the tensor's own element type, so that one branch serves many loads or stores.
template <class Real, class Body>
NF_INLINE void with_pointer(Buffer buffer, Body body) {
  if constexpr (std::is_same_v<Real, float>) {
    if (buffer.dtype == DType::kBFloat16) return body(static_cast<__nv_bfloat16*>(buffer.data));
    if (buffer.dtype == DType::kFloat16) return body(static_cast<__half*>(buffer.data));
  }
  body(static_cast<Real*>(buffer.data));
}

// Up to N neighbouring numbers of a tensor of any dtype. They stay bits until they are read, since converting a number
// waits for its load.
template <class Real, int N>
class Fetched {
 public:
  // Starts the loads of `count` numbers, at least kFewest, from `index` forwards (kStep = 1) or backwards (-1).
  template <int kStep, int kFewest>
  NF_INLINE void fetch(Buffer tensor, int64_t index, int count) {
    auto fetch_from = [&](auto* first) {
      NF_UNROLL
      for (int i = 0; i < N; i++) {
        if (i < kFewest || i < count) words_[i] = first[i * kStep];
      }
    };
    if (std::is_same_v<Real, double> || tensor.dtype == DType::kFloat32) {
      fetch_from(static_cast<const Word*>(tensor.data) + index);
    } else {
      fetch_from(static_cast<const uint16_t*>(tensor.data) + index);
    }
  }

  // Those that were never fetched read as zero.
  NF_INLINE void read(Buffer tensor, Real* values) const {
    with_pointer<Real>(tensor, [&](auto* data) {
      NF_UNROLL
      for (int i = 0; i < N; i++) {
        std::remove_pointer_t<decltype(data)> element;
        memcpy(static_cast<void*>(&element), &words_[i], sizeof(element));
        values[i] = Real(element);
      }
    });
  }

 private:
  using Word = std::conditional_t<std::is_same_v<Real, double>, uint64_t, uint32_t>;
  Word words_[N] = {};
};

// Where several runs lie in a tensor, in numbers. Only the first `live` of them exist.
struct Runs {
  int64_t first, apart;
  int live;
};

// Fills values[kRuns * N], with zeros for the runs that do not exist.
template <int N, int kRuns, class T, class Real>
NF_INLINE void load_runs(const T* tensor, Runs runs, Real* values) {
  Run<T, N> found[kRuns] = {};
  NF_UNROLL
  for (int k = 0; k < kRuns; k++) {
    if (k < runs.live) found[k] = aligned_as<const Run<T, N>>(tensor + runs.first + k * runs.apart);
  }
  NF_UNROLL
  for (int i = 0; i < kRuns * N; i++) values[i] = Real(found[i / N].at[i % N]);
}

template <int N, int kRuns, class T, class Real>
NF_INLINE void store_runs(T* tensor, Runs runs, const Real* values) {
  NF_UNROLL
  for (int k = 0; k < kRuns; k++) {
    Run<T, N> run;
    NF_UNROLL
    for (int i = 0; i < N; i++) run.at[i] = T(values[k * N + i]);
    if (k < runs.live) aligned_as<Run<T, N>>(tensor + runs.first + k * runs.apart) = run;
  }
}

}  // namespace nf
