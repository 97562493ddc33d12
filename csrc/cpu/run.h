// Runs a forest call: gives each task its share and its memory, then adds up partial sums in a fixed order.
#pragma once

#include <array>
#include <functional>

#include "forest.h"
#include "isa.h"
#include "plan.h"

namespace nf {

template <class T>
struct Parameter {
  T* Tensors<T>::* member;
  int64_t size;
};

template <class T>
std::array<Parameter<T>, 3> parameters(const Forest& forest) {
  int64_t nodes = forest.trees() * forest.logits();
  return {{{&Tensors<T>::weight, nodes * forest.features},
           {&Tensors<T>::bias, nodes},
           {&Tensors<T>::leaves, forest.trees() * forest.leaves() * forest.outputs}}};
}

template <class T>
class ForestRun {
 public:
  // `kept` has a line of kept_stride() elements per logit, or is null.
  ForestRun(const Forest& forest, Pass pass, Strategy strategy, const Tensors<T>& values, const Tensors<T>& grads,
            T* kept, int threads);

  const Forest& forest() const { return forest_; }
  Pass pass() const { return pass_; }
  const Tensors<T>& values() const { return values_; }
  const Tensors<T>& grads() const { return grads_; }
  int threads() const { return threads_; }
  const Plan& plan() const { return plan_; }

  int64_t workspace_bytes() const;
  void run(const Kernels<T>& kernels, void* workspace) const;

  using Kernel = std::function<void(const Task<T>&)>;
  // Calls `look` with each task, on that task's thread, in place of the kernel.
  void for_tasks(void* workspace, const Kernel& look) const;

 private:
  // Hands out the pieces of one allocation, each on a cache line. Without memory it only counts.
  class Arena;
  struct Workspace;

  Workspace carve(Arena& arena) const;
  Task<T> make_task(const Workspace& workspace, Range wave, int64_t row_group, int64_t tree_group) const;
  void run_wave(const Workspace& workspace, Range wave, const Kernel& kernel) const;
  void add_partials(const Workspace& workspace, Range wave) const;
  void prefer_huge_results() const;
  int64_t first_copied_group(Range wave) const;

  Forest forest_;
  Pass pass_;
  Tensors<T> values_;
  Tensors<T> grads_;
  T* kept_;
  int64_t kept_stride_;
  int threads_;
  SharedSums sums_;
  Plan plan_;
};

// index[row][tree] = the leaf at the end of that row's one path.
template <class T>
void find_leaves(const Kernels<T>& kernels, const Forest& forest, const Tensors<T>& values, int64_t* index,
                 int threads);

}  // namespace nf
