// A warp takes one distribution whose entries are adjacent, or a few that lie side by side, so that its loads cover
// whole sectors either way. Newton's steps read the scores again, from the cache.
#include "entmax.h"

#include "cuda/elements.cuh"
#include "cuda/entmax_launch.h"
#include "cuda/launch.cuh"
#include "cuda/walk.cuh"

namespace nf {
namespace {

constexpr int kWarpLanes = 32;
constexpr int kSideBySide = 8;

struct EntmaxTensors {
  Buffer scores, grad, out, solution;
};

// Lanes that are `side` apart share a distribution.
template <class Element>
struct Share {
  using Value = RealOf<Element>;
  using Math = DeviceMath<Value>;

  EntmaxTensors tensors;
  int64_t first, stride, count;
  int side;

  NF_INLINE Value score(int64_t i) const {
    return Value(static_cast<const Element*>(tensors.scores.data)[first + i * stride]);
  }
  NF_INLINE Value grad(int64_t i) const { return load<Value>(tensors.grad, first + i * stride); }
  NF_INLINE void put(int64_t i, Value value) const { store(tensors.out, first + i * stride, value); }

  NF_INLINE Value total(Value value) const {
    for (int flip = side; flip < kWarpLanes; flip *= 2) value += __shfl_xor_sync(kAllLanes, value, flip);
    return value;
  }
  NF_INLINE Value most(Value value) const {
    for (int flip = side; flip < kWarpLanes; flip *= 2) {
      Value other = __shfl_xor_sync(kAllLanes, value, flip);
      value = other > value ? other : value;
    }
    return value;
  }
  NF_INLINE bool any(int condition) const {
    for (int flip = 1; flip < side; flip *= 2) condition |= __shfl_xor_sync(kAllLanes, condition, flip);
    return condition;
  }
};

template <class Element, int kPower>
__global__ void __launch_bounds__(kThreads)
    entmax_by_warps(EntmaxTensors tensors, bool solved, EntmaxSizes sizes, int side) {
  using Real = RealOf<Element>;
  const int64_t distributions = sizes.rows * sizes.columns;
  const int lane = threadIdx.x % kWarpLanes, part = lane / side, parts = kWarpLanes / side;
  const int64_t number = thread_number() / kWarpLanes * side + lane % side;
  // Lanes past the end have no entries, and stay for the shuffles.
  const bool present = number < distributions;
  const int64_t first = (number / sizes.columns * sizes.length + part) * sizes.columns + number % sizes.columns;
  const int64_t count = present ? divide_up<int64_t>(sizes.length - part, parts) : 0;
  Entmax<kPower, Share<Element>> map({tensors, first, parts * sizes.columns, count, side});

  Real* solution = static_cast<Real*>(tensors.solution.data);
  if (solved) {
    map.top = present ? solution[number] : 0;
    map.threshold = present ? solution[distributions + number] : 0;
  } else {
    map.solve();
    if (solution && present && part == 0) {
      solution[number] = map.top;
      solution[distributions + number] = map.threshold;
    }
  }
  tensors.grad.data ? map.put_gradient() : map.put_distribution();
}

}  // namespace

void entmax(Buffer scores, Buffer grad, Buffer out, Buffer solution, bool solved, int64_t rows, int64_t length,
            int64_t columns, int power, Stream stream) {
  const int side = columns > 1 ? kSideBySide : 1;
  with_element(scores.dtype, [&](auto element) {
    using Element = decltype(element);
    launch_threads(power == 1 ? entmax_by_warps<Element, 1> : entmax_by_warps<Element, 2>,
                   divide_up<int64_t>(rows * columns, side) * kWarpLanes, stream,
                   EntmaxTensors{scores, grad, out, solution}, solved, EntmaxSizes{rows, length, columns, power}, side);
  });
}

}  // namespace nf
