// Runs a forest call: gives each task its share and its memory, then adds up partial sums in a fixed order.
#pragma once

#include "forest.h"
#include "isa.h"
#include "plan.h"

namespace nf {

template <class T>
class ForestRun {
 public:
  // `kept` has a line of kept_stride() elements per logit, or is null.
  ForestRun(const Forest& forest, Pass pass, const Tensors<T>& values, const Tensors<T>& grads, T* kept, int threads);

  const Plan& plan() const { return plan_; }
  int64_t workspace_bytes() const;
  void run(const Kernels<T>& kernels, void* workspace) const;

 private:
  // Hands out the pieces of one allocation, each on a cache line. Without memory it only counts.
  class Arena;
  struct Workspace;

  Workspace carve(Arena& arena) const;
  Task<T> make_task(const Workspace& workspace, Range wave, int64_t row_group, int64_t tree_group) const;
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
