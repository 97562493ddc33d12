// Each lane has a distribution of its own. A task's are copied into strips, one vector wide, which stay in the cache
// for all of Newton's steps and are then overwritten with the result.
#include "entmax.h"

#include "gate_math.h"
#include "matrix.h"
#include "passes.h"

namespace nf::NF_VARIANT {
namespace {

constexpr int kLinesAhead = 8;  // the processor does not fetch across pages by itself

struct Strip {
  using Math = GateMath;
  using Value = Vec;

  Real* scores;
  Real* grads;
  int64_t count;

  NF_INLINE Vec score(int64_t i) const { return load(scores + i * kLanes); }
  NF_INLINE Vec grad(int64_t i) const { return load(grads + i * kLanes); }
  NF_INLINE void put(int64_t i, Vec value) const { store(scores + i * kLanes, value); }
  static NF_INLINE Vec total(Vec value) { return value; }
  static NF_INLINE Vec most(Vec value) { return value; }
  static NF_INLINE bool any(IntVec condition) {
    Integer found = 0;
    for (int lane = 0; lane < kLanes; lane++) found |= condition[lane];
    return found;
  }
};

// The spare line keeps strips out of each other's cache sets.
NF_INLINE Real* strip_at(const EntmaxTask<Real>& task, Real* panel, int64_t first) {
  return panel + first * (task.length + 1);
}

// Calls move(in the tensor, in the panel, lanes) on each vector of distributions that lie side by side.
template <class Move>
NF_INLINE void for_vectors(const EntmaxTask<Real> task, Real* tensor, Real* panel, Move move) {
  const int64_t last = (task.count - 1) / kLanes * kLanes;
  const FirstLanes all(kLanes), rest(task.count - last);
  for (int64_t i = 0; i < task.length; i++, tensor += task.stride, panel += kLanes) {
    for (int64_t first = 0; first <= last; first += kLanes) {
      __builtin_prefetch(tensor + kLinesAhead * task.stride + first);
      move(tensor + first, strip_at(task, panel, first), first < last ? all : rest);
    }
  }
}

void pack(const EntmaxTask<Real>& task, Real* tensor, Real* panel) {
  if (task.stride > 1) {
    return for_vectors(task, tensor, panel,
                       [](Real* from, Real* to, FirstLanes lanes) { store(to, lanes.load(from)); });
  }
  for (int64_t first = 0; first < task.count; first += kLanes) {
    const int64_t rows = smaller(kLanes, task.count - first);
    if (rows < kLanes) clear(strip_at(task, panel, first), task.length * kLanes);
    rows_to_tile(Matrix{tensor, task.length}.from(first), {strip_at(task, panel, first), kLanes}, rows, task.length);
  }
}

void unpack(const EntmaxTask<Real>& task, Real* panel, Real* tensor) {
  if (task.stride > 1) {
    return for_vectors(task, tensor, panel,
                       [](Real* to, Real* from, FirstLanes lanes) { lanes.store(to, load(from)); });
  }
  for (int64_t first = 0; first < task.count; first += kLanes) {
    const int64_t rows = smaller(kLanes, task.count - first);
    tile_to_rows({strip_at(task, panel, first), kLanes}, Matrix{tensor, task.length}.from(first), rows, task.length);
  }
}

template <int kPower>
void run_strip(const EntmaxTask<Real>& task, int64_t first) {
  const FirstLanes lanes(smaller(kLanes, task.count - first));
  Real* scores = strip_at(task, task.scratch, first);
  Entmax<kPower, Strip> map({scores, scores + task.panel_size, task.length});
  if (task.solved) {
    map.top = lanes.load(task.tops + first);
    map.threshold = lanes.load(task.thresholds + first);
  } else {
    map.solve();
    if (task.tops) {
      lanes.store(task.tops + first, map.top);
      lanes.store(task.thresholds + first, map.threshold);
    }
  }
  task.grad ? map.put_gradient() : map.put_distribution();
}

}  // namespace

void entmax(const EntmaxTask<Real>& task) {
  pack(task, task.scores, task.scratch);
  if (task.grad) pack(task, task.grad, task.scratch + task.panel_size);
  for (int64_t first = 0; first < task.count; first += kLanes) {
    task.power == 1 ? run_strip<1>(task, first) : run_strip<2>(task, first);
  }
  unpack(task, task.scratch, task.out);
}

}  // namespace nf::NF_VARIANT
