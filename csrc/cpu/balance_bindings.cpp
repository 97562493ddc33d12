// The balance penalty and its gradient, in one pass up each tree and one down. neuroforest/nn/balance.py defines it.
#include <cmath>
#include <numeric>

#include "casters.h"
#include "parallel.h"

namespace nf {
namespace {

constexpr int64_t kFewestLeavesForThreads = 1 << 12;

// `heap` has node n's children at 2n and 2n + 1. Going down, each entry's mass gives way to its gradient.
template <class T>
double tree_penalty(const T* mass, T* grad, double* heap, int64_t leaves, double smoothing, double scale) {
  for (int64_t leaf = 0; leaf < leaves; leaf++) heap[leaves + leaf] = mass[leaf];
  for (int64_t node = leaves - 1; node >= 1; node--) heap[node] = heap[2 * node] + heap[2 * node + 1];
  heap[1] = 0;
  double penalty = 0;
  for (int64_t first = 1; first < leaves; first *= 2) {
    const double weight = -scale / (2 * first);
    for (int64_t node = first; node < 2 * first; node++) {
      const double left = heap[2 * node] + smoothing, right = heap[2 * node + 1] + smoothing;
      const double per_row = 1 / (left + right), pull = weight * (right - left) * per_row;
      penalty += weight * std::log((left * per_row) * (right * per_row));
      heap[2 * node] = heap[node] + pull / left;
      heap[2 * node + 1] = heap[node] - pull / right;
    }
  }
  for (int64_t leaf = 0; leaf < leaves; leaf++) grad[leaf] = T(heap[leaves + leaf]);
  return penalty;
}

template <class T>
double penalty_as(Buffer mass, Buffer grad, int64_t trees, int64_t leaves, double smoothing, Scratch& scratch,
                  int threads) {
  double* penalties = scratch.take<double>(trees * (2 * leaves + 1));
  double* heaps = penalties + trees;
  pybind11::gil_scoped_release release;
  parallel_for(trees, trees * leaves < kFewestLeavesForThreads ? 1 : threads, [&](int64_t tree) {
    const int64_t first = tree * leaves;
    penalties[tree] =
        tree_penalty(mass.as<T>() + first, grad.as<T>() + first, heaps + 2 * first, leaves, smoothing, 1.0 / trees);
  });
  return std::accumulate(penalties, heaps, 0.0);
}

// Fills `grad`, which is like `mass`, and returns the mean over trees.
double balance_penalty(Buffer mass, Buffer grad, int64_t trees, int64_t leaves, double smoothing, Scratch scratch,
                       int threads) {
  auto run_as = mass.dtype == DType::kFloat64 ? penalty_as<double> : penalty_as<float>;
  return run_as(mass, grad, trees, leaves, smoothing, scratch, threads);
}

}  // namespace

void bind_balance(pybind11::module_& module) { module.def("balance_penalty", &balance_penalty); }

}  // namespace nf
