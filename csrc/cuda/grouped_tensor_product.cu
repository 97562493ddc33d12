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
static_assert(kThreads == 2 * kWarpgroup && kHalfTile == 64);

template <class Number, int kCount>
struct Format : Planes<std::is_same_v<Number, __half>, kCount> {
  using Element = Number;
  static constexpr int kPlaneUnits = kGroupedTile * kStep / kUnit;
  static constexpr int kOperandUnits = kCount * kPlaneUnits;
  static constexpr int kSharedBytes = 2 * 2 * kOperandUnits * 16;  // two stages of two operands: 96 KB at most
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

template <GroupedPass kPass, class F>
NF_INLINE void write_tile(const Job& job, int warpgroup, const float (&total)[2][kHalfTile / 2]) {
  const int lane = threadIdx.x % 32;
  const int m = warpgroup * kHalfTile + threadIdx.x / 32 % 4 * 16 + lane / 4;
  NF_UNROLL
  for (int column = 0; column < kGroupedTile / 4; column++) {
    int n = column / 2 * 8 + lane % 4 * 2 + column % 2;
    const float* pair_of_rows = &total[column / 16][column % 16 / 2 * 4 + column % 2];
    float bias = bias_at<kPass, float>(job, n);
    write_element<kPass, typename F::Element>(job, m, n, pair_of_rows[0] + bias);
    write_element<kPass, typename F::Element>(job, m + 8, n, pair_of_rows[2] + bias);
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

    // Each round fetches one step and multiplies the step before it. One barrier is enough: a stage is refilled
    // only after the barrier that follows its products.
    float total[2][kHalfTile / 2] = {};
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
      }
    }
    write_tile<kPass, F>(job, warpgroup, total);
  }
}

template <class F>
void start(GroupedPass pass, const GroupedProduct& product, unsigned blocks, Stream stream) {
  with_pass(pass, [&](auto chosen) {
    launch(multiply_tile<decltype(chosen)::value, F>, blocks, kThreads, F::kSharedBytes, stream, product);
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
