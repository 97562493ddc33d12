// grouped_linear's jobs on tensor cores.
//
// Each of a block's two warpgroups keeps 64 rows of the 128 x 128 tile. The operands pass through registers on their
// way to shared memory, which lets them have any width and alignment, and splits fp32 into planes. While one of two
// stages is multiplied, the loads for the other are in flight.
#include "cuda/grouped_jobs.cuh"
#include "cuda/products.cuh"

namespace nf {
namespace {

constexpr int kHalfTile = kGroupedTile / 2;
constexpr int kStep = 32;  // values of k in a stage. With 64, two blocks would not fit a multiprocessor's registers.
constexpr int kUnit = 8;   // numbers in 16 bytes of shared memory
constexpr int kChainSteps = kLongestChain / kStep;
static_assert(kThreads == 2 * kWarpgroup && kHalfTile == 64);

template <class Number, int kCount>
struct Format : Planes<std::is_same_v<Number, __half>, kCount> {
  using Element = Number;
  static constexpr int kPlaneUnits = kGroupedTile * kStep / kUnit;
  static constexpr int kOperandUnits = kCount * kPlaneUnits;
  // Shared memory holds two stages of two operands (96 KB at most), the tile's bias, and what long sums set aside.
  static constexpr int kBiasAt = 2 * 2 * kOperandUnits * 16;
  static constexpr int kAsideAt = kBiasAt + kGroupedTile * sizeof(float);
  static constexpr bool kDrifts = kCount == 1;  // see `accumulate`
};

// One thread's part in moving an operand, a step at a time. The step is stored as it lies in global memory.
template <class F, bool kTransposed>
class Loader {
  using Element = typename F::Element;
  static constexpr int kColumns = kTransposed ? kGroupedTile : kStep;
  static constexpr int kOwnUnits = F::kPlaneUnits / kThreads;
  static constexpr int kRowsApart = kThreads / kColumns * 8;  // between a thread's units
  static constexpr int kWords = sizeof(Element) * kUnit / 4;  // of a unit in global memory
  static constexpr uint16_t kOne = std::is_same_v<Element, __half> ? 0x3c00 : 0x3f80;

 public:
  NF_INLINE Loader(Buffer operand, Region region, int extent)
      : from_(static_cast<const Element*>(operand.data) + region.start + row() * region.stride + column()),
        stride_(region.stride),
        extent_(extent) {}

  // Starts to read the next step, which has `depth` values of k. Whatever is outside the operand reads as zero.
  NF_INLINE void fetch(int depth) {
    const int rows = (kTransposed ? depth : extent_) - row();
    const int columns = (kTransposed ? extent_ : depth) - column();
    // Where the stride is a multiple of a vector so is the width, and no vector straddles the edge.
    const auto addresses = uintptr_t(from_) | uintptr_t(stride_ * sizeof(Element));
    if (addresses % 16 == 0) {
      fetch_as<uint4>(rows, columns);
    } else if (addresses % 8 == 0) {
      fetch_as<uint2>(rows, columns);
    } else {
      fetch_as<std::conditional_t<sizeof(Element) == 4, uint32_t, uint16_t>>(rows, columns);
    }
    from_ += kTransposed ? kStep * stride_ : kStep;
  }

  // Writes what was fetched as planes, with ones in stored column `ones` unless that is -1.
  NF_INLINE void stash(uint4* operand, int ones) const {
    NF_UNROLL
    for (int i = 0; i < kOwnUnits; i++) {
      uint4* unit = operand + i * kThreads + threadIdx.x;
      if constexpr (sizeof(Element) == 2) {
        memcpy(unit, words_[i], 16);
      } else {
        float v[kUnit];
        memcpy(v, words_[i], sizeof v);
        NF_UNROLL
        for (int plane = 0; plane < F::kPlanes; plane++) {
          unit[plane * F::kPlaneUnits] = {take_plane<false>(v[0], v[1]), take_plane<false>(v[2], v[3]),
                                          take_plane<false>(v[4], v[5]), take_plane<false>(v[6], v[7])};
        }
      }
      if (ones >= column() && ones < column() + kUnit) {
        const uint16_t one = kOne;
        memcpy(reinterpret_cast<uint16_t*>(unit) + ones % kUnit, &one, sizeof one);
      }
    }
  }

  // The 64 rows (of m or n) from `first`, in a stashed operand at `address`.
  static NF_INLINE View<kTransposed> view(uint32_t address, int plane, int first) {
    address += plane * F::kPlaneUnits;
    if constexpr (kTransposed) {
      return transposed(address, kColumns).at(first, 0);
    } else {
      return plain(address, kColumns).at(first, 0);
    }
  }

 private:
  // Where this thread's first unit lies, so that thread t fills unit t of the 8x8 blocks.
  static NF_INLINE int row() { return threadIdx.x / kColumns * 8 + threadIdx.x % 8; }
  static NF_INLINE int column() { return threadIdx.x % kColumns / 8 * kUnit; }

  template <class Vector>
  NF_INLINE void fetch_as(int rows, int columns) {
    constexpr int kPerVector = sizeof(Vector) / sizeof(Element);
    NF_UNROLL
    for (int i = 0; i < kOwnUnits; i++) {
      const auto* unit = reinterpret_cast<const Vector*>(from_ + i * kRowsApart * stride_);
      NF_UNROLL
      for (int j = 0; j < kUnit / kPerVector; j++) {
        Vector vector{};
        if (i * kRowsApart < rows && j * kPerVector < columns) vector = __ldg(unit + j);
        if constexpr (sizeof vector == 2) {
          words_[i][j / 2] = j % 2 ? words_[i][j / 2] | uint32_t(vector) << 16 : vector;
        } else {
          memcpy(words_[i] + j * sizeof vector / 4, &vector, sizeof vector);
        }
      }
    }
  }

  const Element* from_;
  int64_t stride_;
  int extent_;
  uint32_t words_[kOwnUnits][kWords];
};

// A thread's sums, for each half of the tile's columns.
using Totals = float[2][kHalfTile / 2];

// Adds what was set aside before, if anything was. Then, unless the sums are complete, sets them aside and clears them.
template <class F>
NF_INLINE void end_chain(Totals& total, bool is_first, bool is_last) {
  float* aside = reinterpret_cast<float*>(shared_memory() + F::kAsideAt) + threadIdx.x;
  NF_UNROLL
  for (int i = 0; i < kHalfTile; i++) {
    float& sum = total[i / (kHalfTile / 2)][i % (kHalfTile / 2)];
    if (!is_first) sum += aside[i * kThreads];
    if (is_last) continue;
    aside[i * kThreads] = sum;
    sum = 0;
    pin(sum);
  }
}

template <class Result>
NF_INLINE void store_pair(Result* to, float2 pair) {
  if constexpr (std::is_same_v<Result, float>) {
    *reinterpret_cast<float2*>(to) = pair;
  } else {
    *reinterpret_cast<uint32_t*>(to) = take_plane<std::is_same_v<Result, __half>>(pair.x, pair.y);
  }
}

template <GroupedPass kPass, class F>
NF_INLINE void write_tile(const Job& job, int warpgroup, const Totals& total) {
  using Element = typename F::Element;
  using Result = ResultOf<kPass, Element>;
  const int lane = threadIdx.x % 32;
  const int first_row = warpgroup * kHalfTile + threadIdx.x / 32 % 4 * 16 + lane / 4;
  auto for_each_pair = [&](auto write) {
    NF_UNROLL
    for (int j = 0; j < kHalfTile / 2; j++) {
      int n = j / 2 * 8 + lane % 4 * 2;
      const float* sums = &total[j / 16][j % 16 * 2];
      float2 pair = make_float2(sums[0], sums[1]);
      if (kPass == GroupedPass::kOutput) {
        float2 bias = reinterpret_cast<const float2*>(shared_memory() + F::kBiasAt)[j / 2 * 4 + lane % 4];
        pair = make_float2(pair.x + bias.x, pair.y + bias.y);
      }
      write(first_row + j % 2 * 8, n, pair);
    }
  };

  // Where the stride is even so is the width, and no pair straddles the edge.
  Result* corner = static_cast<Result*>(job.c.data) + job.in_c.start;
  if (uintptr_t(corner) % (2 * sizeof(Result)) == 0 && job.in_c.stride % 2 == 0) {
    for_each_pair([&](int m, int n, float2 pair) {
      if (m < job.height && n < job.width) store_pair(corner + m * job.in_c.stride + n, pair);
    });
    if (!job.has_ones) return;
    for_each_pair([&](int m, int n, float2 pair) {
      if (n == job.width) write_element<kPass, Element>(job, m, n, pair.x);
    });
  } else {
    for_each_pair([&](int m, int n, float2 pair) {
      write_element<kPass, Element>(job, m, n, pair.x);
      write_element<kPass, Element>(job, m, n + 1, pair.y);
    });
  }
}

template <GroupedPass kPass, class F>
__global__ void __launch_bounds__(kThreads, F::kPlanes == 1 ? 2 : 1) multiply_tile(GroupedProduct product) {
  if constexpr (kHasTensorCores) {
    const Job job = find_job<kPass>(product);
    if (!job.wanted) return;
    using A = Loader<F, transposes_a(kPass)>;
    using B = Loader<F, transposes_b(kPass)>;
    A a(product.a, job.a, job.height);
    B b(product.b, job.b, job.width);
    const int warpgroup = __shfl_sync(kAllLanes, int(threadIdx.x) / kWarpgroup, 0);  // tells ptxas that it is uniform
    const int width = job.height > warpgroup * kHalfTile ? job.width + job.has_ones : 0;
    auto stage = [](int step) { return reinterpret_cast<uint4*>(shared_memory()) + (step & 1) * 2 * F::kOperandUnits; };

    if (kPass == GroupedPass::kOutput && threadIdx.x < kGroupedTile) {
      reinterpret_cast<float*>(shared_memory() + F::kBiasAt)[threadIdx.x] = bias_at<kPass, float>(job, threadIdx.x);
    }

    // Each round fetches one step and multiplies the step before it. One barrier is enough: a stage is refilled
    // only after the barrier that follows its products.
    Totals total = {};
    const int steps = int(divide_up<int64_t>(job.depth, kStep));
    const int last_depth = int(job.depth - int64_t(steps - 1) * kStep);
    for (int step = 0; step <= steps; step++) {
      if (step < steps) {
        a.fetch(step + 1 < steps ? kStep : last_depth);
        b.fetch(step + 1 < steps ? kStep : last_depth);
      }
      const uint32_t filled = shared_address(stage(step + 1)) / 16;
      NF_UNROLL
      for (int half = 0; half < 2; half++) {
        if (step > 0 && width > half * kHalfTile) {
          accumulate<F, kHalfTile, kStep>(
              total[half], [=](int plane, int k) { return A::view(filled, plane, warpgroup * kHalfTile).at(0, k); },
              [=](int plane) { return B::view(filled + F::kOperandUnits, plane, half * kHalfTile); });
        }
      }
      if (step < steps) {
        a.stash(stage(step), -1);
        b.stash(stage(step) + F::kOperandUnits, job.has_ones ? job.width : -1);
        publish();
        if (F::kDrifts && step % kChainSteps == 0 && step > 0) end_chain<F>(total, step == kChainSteps, false);
      }
    }
    if (F::kDrifts && steps > kChainSteps) end_chain<F>(total, false, true);
    if (steps == 0) __syncthreads();  // for the bias
    write_tile<kPass, F>(job, warpgroup, total);
  }
}

template <class F>
void start(GroupedPass pass, const GroupedProduct& product, unsigned blocks, Stream stream) {
  int64_t depth = pass == GroupedPass::kParameterGrad ? product.span : product.sizes.inputs;
  size_t shared_bytes = F::kAsideAt + (F::kDrifts && depth > kLongestChain ? kThreads * sizeof(Totals) : 0);
  with_pass(pass, [&](auto chosen) {
    launch(multiply_tile<decltype(chosen)::value, F>, blocks, kThreads, shared_bytes, stream, product);
  });
}

}  // namespace

void multiply_on_tensor_cores(GroupedPass pass, const GroupedProduct& product, unsigned blocks, bool allow_tf32,
                              Stream stream) {
  if (product.a.dtype == DType::kBFloat16) return start<Format<__nv_bfloat16, 1>>(pass, product, blocks, stream);
  if (product.a.dtype == DType::kFloat16) return start<Format<__half, 1>>(pass, product, blocks, stream);
  if (allow_tf32) return start<Format<float, 2>>(pass, product, blocks, stream);
  start<Format<float, 3>>(pass, product, blocks, stream);
}

}  // namespace nf
