#include "run.h"

#include <algorithm>
#include <vector>

#include "huge_pages.h"
#include "parallel.h"
#include "pools.h"
#include "rules.h"

namespace nf {
namespace {

using rules::kCacheLine;
using rules::kSumGrain;

template <class T>
SharedSums shared_sums(const Forest& forest, Pass pass, const Tensors<T>& grads) {
  if (pass != Pass::kBackward) return {forest.per_tree ? 0 : forest.output_width(), 0};
  SharedSums sums{grads.input ? forest.features : 0, 0};
  for (auto [member, size] : parameters<T>(forest)) sums.parameters += grads.*member ? size : 0;
  return sums;
}

template <class T>
Tensors<T> from_row(const Forest& forest, Tensors<T> tensors, int64_t row) {
  if (tensors.input) tensors.input += row * forest.input_width();
  if (tensors.tree_weights) tensors.tree_weights += row * forest.trees();
  if (tensors.output) tensors.output += row * forest.output_width();
  return tensors;
}

template <class T>
auto kernel_for(const Kernels<T>& kernels, Strategy strategy, Pass pass) {
  bool backward = pass == Pass::kBackward;
  if (strategy == Strategy::kOnePath) return kernels.one_path;
  if (strategy == Strategy::kReached) return backward ? kernels.reached_backward : kernels.reached_forward;
  if (strategy == Strategy::kFactored) return backward ? kernels.factored_backward : kernels.factored_forward;
  if (strategy == Strategy::kAcrossTrees)
    return backward ? kernels.across_trees_backward : kernels.across_trees_forward;
  return backward ? kernels.backward : kernels.forward;
}

// In cache lines, each of which holds a vector of any instruction set.
int64_t pool_lines(const Forest& forest, const Plan& plan, int64_t lanes) {
  if (plan.strategy == Strategy::kReached) return kVisitFields * visit_capacity(forest) / lanes;
  return plan.strategy == Strategy::kFactored ? FactoredMemory(forest, plan.tiling.rows).vectors : 0;
}

template <class T>
void add_in_order(T* total, const std::vector<T*>& parts, int64_t size, int threads) {
  if (parts.empty()) return;
  parallel_for(ceil_div(size, kSumGrain), threads, [&](int64_t chunk) {
    Range range = Range{0, size}.take(chunk * kSumGrain, kSumGrain);
    for (const T* part : parts) {
      for (int64_t i = range.begin; i < range.end; i++) total[i] += part[i];
    }
  });
}

}  // namespace

template <class T>
class ForestRun<T>::Arena {
 public:
  explicit Arena(void* memory) : memory_(static_cast<char*>(memory)) {}

  T* take(int64_t count) {
    T* piece = memory_ ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
    used_ += round_up(count * sizeof(T), kCacheLine);
    return piece;
  }

  int64_t used() const { return used_; }

 private:
  char* memory_;
  int64_t used_ = 0;
};

template <class T>
struct ForestRun<T>::Workspace {
  std::vector<TaskMemory<T>> scratch;        // per task
  std::vector<T*> row_partials;              // per tree group after the first
  std::vector<Tensors<T>> parameter_copies;  // see Plan
};

template <class T>
ForestRun<T>::ForestRun(const Forest& forest, Pass pass, Strategy strategy, const Tensors<T>& values,
                        const Tensors<T>& grads, T* kept, int threads)
    : forest_(forest),
      pass_(pass),
      values_(values),
      grads_(grads),
      kept_(kept),
      kept_stride_(kept_stride(forest, sizeof(T))),
      threads_(threads),
      sums_(shared_sums(forest, pass, grads)),
      plan_(make_plan(forest, pass, strategy, sums_, sizeof(T), threads)) {}

template <class T>
typename ForestRun<T>::Workspace ForestRun<T>::carve(Arena& arena) const {
  auto tile = [&](int64_t lines) { return arena.take(lines * plan_.tiling.stride); };
  int64_t trees = plan_.tiling.step_trees;
  int64_t lanes = kCacheLine / sizeof(T);
  Workspace workspace;
  for (int64_t task = 0; task < plan_.tasks(); task++) {
    TaskMemory<T>& scratch = workspace.scratch.emplace_back();
    scratch.input = tile(forest_.features);
    scratch.input_grad = tile(grads_.input ? forest_.features : 0);
    scratch.logits = tile(trees * forest_.logits());
    scratch.leaves = tile(trees * forest_.leaves());
    scratch.tree_weights = tile(trees);
    scratch.output = tile(forest_.mixes ? plan_.tiling.span_trees * forest_.outputs : 0);
    scratch.pool = arena.take(pool_lines(forest_, plan_, lanes) * lanes);
  }
  for (int64_t group = 1; group < plan_.tree_groups && sums_.per_row > 0; group++) {
    workspace.row_partials.push_back(arena.take(plan_.wave_rows() * sums_.per_row));
  }
  for (int64_t index = 0; index < plan_.parameter_copies; index++) {
    Tensors<T>& copy = workspace.parameter_copies.emplace_back();
    for (auto [member, size] : parameters<T>(forest_)) {
      if (grads_.*member) copy.*member = arena.take(size);
    }
  }
  return workspace;
}

template <class T>
int64_t ForestRun<T>::workspace_bytes() const {
  Arena counter(nullptr);
  carve(counter);
  return counter.used();
}

// Row groups from this one on write their parameter gradients to copies, and the one before to the result.
template <class T>
int64_t ForestRun<T>::first_copied_group(Range wave) const {
  return wave.begin > 0 && plan_.parameter_copies == plan_.row_groups ? 0 : 1;
}

template <class T>
Task<T> ForestRun<T>::make_task(const Workspace& workspace, Range wave, int64_t row_group, int64_t tree_group) const {
  Range rows = wave.take(wave.begin + row_group * plan_.group_rows, plan_.group_rows);
  Task<T> task;
  task.forest = forest_;
  task.tiling = plan_.tiling;
  task.rows = rows.size();
  task.trees = share_of(forest_.trees(), tree_group, plan_.tree_groups);
  task.values = from_row(forest_, values_, rows.begin);
  task.grads = from_row(forest_, grads_, rows.begin);
  task.kept = kept_ ? kept_ + rows.begin : nullptr;
  task.kept_stride = kept_stride_;
  task.scratch = workspace.scratch[row_group * plan_.tree_groups + tree_group];

  if (tree_group > 0 && sums_.per_row > 0) {
    T*& row_sums = pass_ == Pass::kBackward ? task.grads.input : task.values.output;
    row_sums = workspace.row_partials[tree_group - 1] + (rows.begin - wave.begin) * sums_.per_row;
  }
  int64_t copy = row_group - first_copied_group(wave);
  task.continues = copy < 0 && wave.begin > 0;
  if (copy >= 0) {
    for (auto [member, size] : parameters<T>(forest_)) task.grads.*member = workspace.parameter_copies[copy].*member;
  }
  return task;
}

template <class T>
void ForestRun<T>::add_partials(const Workspace& workspace, Range wave) const {
  if (sums_.per_row > 0) {
    T* total = (pass_ == Pass::kBackward ? grads_.input : values_.output) + wave.begin * sums_.per_row;
    add_in_order(total, workspace.row_partials, wave.size() * sums_.per_row, threads_);
  }
  int64_t copies = ceil_div(wave.size(), plan_.group_rows) - first_copied_group(wave);
  for (auto [member, size] : parameters<T>(forest_)) {
    if (!(grads_.*member)) continue;
    std::vector<T*> parts;
    for (int64_t copy = 0; copy < copies; copy++) parts.push_back(workspace.parameter_copies[copy].*member);
    add_in_order(grads_.*member, parts, size, threads_);
  }
}

template <class T>
void ForestRun<T>::prefer_huge_results() const {
  auto prefer = [](T* result, int64_t size) { prefer_huge_pages(result, result ? size * sizeof(T) : 0); };
  prefer(values_.output, forest_.rows * forest_.output_width());
  prefer(grads_.input, forest_.rows * forest_.input_width());
  for (auto [member, size] : parameters<T>(forest_)) prefer(grads_.*member, size);
}

template <class T>
void ForestRun<T>::run(const Kernels<T>& kernels, void* memory) const {
  auto kernel = kernel_for(kernels, plan_.strategy, pass_);
  prefer_huge_results();
  Arena arena(memory);
  Workspace workspace = carve(arena);
  for (int64_t first = 0; first < forest_.rows; first += plan_.wave_rows()) {
    Range wave = Range{0, forest_.rows}.take(first, plan_.wave_rows());
    run_wave(workspace, wave, kernel);
    add_partials(workspace, wave);
  }
}

template <class T>
void ForestRun<T>::for_tasks(void* memory, const Kernel& look) const {
  Arena arena(memory);
  Workspace workspace = carve(arena);
  for (int64_t first = 0; first < forest_.rows; first += plan_.wave_rows()) {
    run_wave(workspace, Range{0, forest_.rows}.take(first, plan_.wave_rows()), look);
  }
}

template <class T>
void ForestRun<T>::run_wave(const Workspace& workspace, Range wave, const Kernel& kernel) const {
  int64_t tasks = ceil_div(wave.size(), plan_.group_rows) * plan_.tree_groups;
  parallel_for(tasks, threads_, [&](int64_t task) {
    [[maybe_unused]] FlushDenormals flush;
    kernel(make_task(workspace, wave, task / plan_.tree_groups, task % plan_.tree_groups));
  });
}

template <class T>
void find_leaves(const Kernels<T>& kernels, const Forest& forest, const Tensors<T>& values, int64_t* index,
                 int threads) {
  double cost = forest.trees() * tree_cost(forest, Strategy::kOnePath, forest.rows, kCacheLine / sizeof(T));
  int64_t tasks = cost > 2 * rules::kThreadCost ? threads : 1;
  int64_t row_groups = std::min(tasks, forest.rows);
  int64_t tree_groups = std::min(tasks / row_groups, forest.trees());
  prefer_huge_pages(index, forest.rows * forest.trees() * sizeof(int64_t));
  parallel_for(row_groups * tree_groups, threads, [&](int64_t number) {
    [[maybe_unused]] FlushDenormals flush;
    Range rows = share_of(forest.rows, number / tree_groups, row_groups);
    Range trees = share_of(forest.trees(), number % tree_groups, tree_groups);
    Task<T> task{forest, {}, rows.size(), trees, from_row(forest, values, rows.begin)};
    kernels.leaf_index(task, index + rows.begin * forest.trees());
  });
}

template void find_leaves(const Kernels<float>&, const Forest&, const Tensors<float>&, int64_t*, int);
template void find_leaves(const Kernels<double>&, const Forest&, const Tensors<double>&, int64_t*, int);
template class ForestRun<float>;
template class ForestRun<double>;

}  // namespace nf
