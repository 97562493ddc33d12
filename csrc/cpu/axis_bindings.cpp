// axis_forest: shares a call among threads, by rows or by trees, and adds up their sums in a fixed order.
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <stdexcept>
#include <vector>

#include "casters.h"
#include "forest.h"
#include "grove.h"
#include "isa.h"
#include "parallel.h"
#include "rules.h"

template <>
struct pybind11::detail::type_caster<nf::AxisSizes>
    : nf::TupleCaster<nf::AxisSizes, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t> {};

namespace nf {
namespace {

using Inputs = std::array<Buffer, 7>;  // x, threshold, sharpness, leaves, splits, spans, categories
using Grads = std::array<Buffer, 4>;   // of the first four

[[noreturn]] void refuse_tables() {
  throw std::out_of_range("the tables of `trees` are malformed: make them with axis_trees, and do not change them");
}

// Returns the most splits in a tree.
int64_t check_spans(const AxisSizes& sizes, const AxisSpan* spans) {
  int64_t end = 0, largest = 0;
  for (const AxisSpan* span = spans; span < spans + sizes.trees; end = span++->end) {
    if (span->first != end || span->end < end || span->column < 0 || span->column + sizes.width > sizes.outputs) {
      refuse_tables();
    }
    largest = std::max(largest, span->end - end);
  }
  if (end != sizes.splits) refuse_tables();
  return largest;
}

template <class T>
class AxisRun {
 public:
  AxisRun(const AxisSizes& sizes, const Inputs& inputs, Buffer out, const Grads* grads, int threads)
      : grads_(grads), is_hard_(!inputs[2].data) {
    const auto& [x, threshold, sharpness, leaves, splits, spans, categories] = inputs;
    all_.sizes = sizes;
    all_.end_tree = sizes.trees;
    all_.splits = splits.as<AxisSplit>();
    all_.spans = spans.as<AxisSpan>();
    all_.categories = categories.as<uint32_t>();
    all_.x = x.as<T>();
    all_.threshold = threshold.as<T>();
    all_.sharpness = sharpness.as<T>();
    all_.leaves = leaves.as<T>();
    all_.out = out.as<T>();
    all_.x_grad = grads ? (*grads)[0].as<T>() : nullptr;
    largest_tree_ = check_spans(sizes, all_.spans);
    choose_groups(threads);
    all_.tile_rows = tile_rows();
  }

  void run(const Kernels<T>& kernels, Scratch& scratch) {
    const AxisSizes& sizes = all_.sizes;
    const int64_t own = round_up(scratch_elements(), rules::kCacheLine), row_sums = sizes.rows * row_sum_width();
    T* tiles = scratch.take<T>(groups_ * own + (by_rows_ ? 0 : (groups_ - 1) * row_sums));
    T* row_copies = tiles + groups_ * own;
    const int64_t parameters = parameter_count(), copies = by_rows_ ? groups_ : 1;
    double* sums = parameters ? scratch.take<double>(copies * parameters) : nullptr;
    if (tracer.note_launch) trace();

    pybind11::gil_scoped_release release;
    std::fill_n(sums, copies * parameters, 0.0);
    std::atomic<bool> is_malformed = false;
    parallel_for(groups_, threads_, [&](int64_t group) {
      [[maybe_unused]] FlushDenormals flush(Denormals::kInResults);  // a threshold can be one
      AxisTask<T> task = by_rows_ ? rows_of(group) : trees_of(group);
      task.scratch = tiles + group * own;
      if (!by_rows_ && group > 0 && row_sums) (grads_ ? task.x_grad : task.out) = row_copies + (group - 1) * row_sums;
      if (grads_) point_at(task, sums + (by_rows_ ? group * parameters : 0));
      if (!kernel(kernels)(task)) is_malformed = true;
    });
    if (is_malformed) refuse_tables();

    T* row_totals = grads_ ? all_.x_grad : all_.out;
    for (int64_t copy = 0; !by_rows_ && copy < groups_ - 1; copy++) {
      for (int64_t i = 0; i < row_sums; i++) row_totals[i] += row_copies[copy * row_sums + i];
    }
    for (int64_t copy = 1; copy < copies; copy++) {
      for (int64_t i = 0; i < parameters; i++) sums[i] += sums[copy * parameters + i];
    }
    for (int input = 1; input < 4; input++) {
      if (const int64_t count = grad_size(input)) std::copy_n(sums, count, (*grads_)[input].as<T>());
      sums += grad_size(input);
    }
  }

 private:
  int64_t grad_size(int input) const {
    const AxisSizes& sizes = all_.sizes;
    if (!grads_ || !(*grads_)[input].data) return 0;
    return input == 3 ? (sizes.splits + sizes.trees) * sizes.width : sizes.splits;
  }
  int64_t parameter_count() const { return grad_size(1) + grad_size(2) + grad_size(3); }
  int64_t row_sum_width() const { return !grads_ ? all_.sizes.outputs : all_.x_grad ? all_.sizes.features : 0; }
  bool has_few_rows() const { return !is_hard_ && !grads_ && all_.sizes.rows <= rules::kFewAxisRows; }

  // Sharing the rows needs copies of the parameters' gradients, and sharing the trees copies of the sums of each row.
  void choose_groups(int threads) {
    const AxisSizes& sizes = all_.sizes;
    const double visits = double(sizes.rows + rules::kFewAxisRows) * (is_hard_ ? sizes.trees : sizes.splits);
    threads_ = visits * rules::kGateCost < rules::kThreadCost * 4 ? 1 : threads;
    const int64_t row_groups = std::min<int64_t>(threads_, ceil_div(sizes.rows, kAxisRows));
    const int64_t tree_groups = std::min<int64_t>(threads_, sizes.trees);
    const bool copies_less = parameter_count() <= sizes.rows * row_sum_width();
    by_rows_ = row_groups == tree_groups ? copies_less : row_groups > tree_groups;
    groups_ = by_rows_ ? row_groups : tree_groups;
  }

  // Large hard trees are fetched from memory once for each tile, so they get as many rows as the cache holds.
  int64_t tile_rows() const {
    const AxisSizes& sizes = all_.sizes;
    const int64_t lines = is_hard_ ? hard_axis_lines(sizes) : soft_axis_lines(sizes), bytes = lines * sizeof(T);
    if (!is_hard_) {
      const int64_t fitting = std::min({kAxisRows, sizes.rows, rules::kMaxTileBytes / bytes});
      return round_up(std::max<int64_t>(fitting, 1), kWidestLanes);
    }
    const bool is_large = sizes.splits * int64_t(sizeof(AxisSplit)) > 2 * rules::kCachedBytes;
    return round_up(is_large ? std::clamp<int64_t>(2 * rules::kCachedBytes / bytes, 1, sizes.rows) : 1, kAxisRows);
  }

  int64_t scratch_elements() const {
    if (has_few_rows()) return few_rows_axis_scratch(std::max(largest_tree_, kGroveLeaves));
    return all_.tile_rows * (is_hard_ ? hard_axis_lines(all_.sizes) : soft_axis_lines(all_.sizes));
  }

  auto kernel(const Kernels<T>& kernels) const {
    if (is_hard_) return grads_ ? kernels.axis_hard_backward : kernels.axis_hard_forward;
    return grads_ ? kernels.axis_soft_backward : has_few_rows() ? kernels.axis_few_rows : kernels.axis_soft_forward;
  }

  AxisTask<T> rows_of(int64_t group) const {
    AxisTask<T> task = all_;
    const auto [first, end] = share_of(all_.sizes.rows, group, groups_);
    task.sizes.rows = end - first;
    task.x += first * task.sizes.features;
    task.out += first * task.sizes.outputs;
    if (task.x_grad) task.x_grad += first * task.sizes.features;
    return task;
  }

  // Each group has about as many leaves.
  AxisTask<T> trees_of(int64_t group) const {
    auto first_tree = [&](int64_t index) {
      const int64_t leaf = (all_.sizes.splits + all_.sizes.trees) * index / groups_;
      auto starts_before = [&](const AxisSpan& span) { return span.first + (&span - all_.spans) < leaf; };
      return std::partition_point(all_.spans, all_.spans + all_.sizes.trees, starts_before) - all_.spans;
    };
    AxisTask<T> task = all_;
    task.first_tree = first_tree(group);
    task.end_tree = first_tree(group + 1);
    return task;
  }

  void point_at(AxisTask<T>& task, double* sums) const {
    task.threshold_grad = grad_size(1) ? sums : nullptr;
    task.sharpness_grad = grad_size(2) ? sums + grad_size(1) : nullptr;
    task.leaves_grad = grad_size(3) ? sums + grad_size(1) + grad_size(2) : nullptr;
  }

  void trace() const {
    tracer.note_tier(is_hard_ ? "hard" : has_few_rows() ? "across splits" : "across rows");
    tracer.note_launch(std::to_string(groups_) + (by_rows_ ? " groups of rows" : " groups of trees") +
                       ", in tiles of " + std::to_string(all_.tile_rows) + " rows");
  }

  AxisTask<T> all_{};
  const Grads* grads_;  // null in forward
  bool is_hard_, by_rows_;
  int threads_;
  int64_t groups_, largest_tree_;
};

// `out` is the output, or in backward its gradient.
void run_axis(const AxisSizes& sizes, const Inputs& inputs, Buffer out, const std::optional<Grads>& grads,
              Scratch scratch, std::pair<int, int> launch) {
  if (sizes.rows == 0) return;
  auto run_as = [&](auto zero) {
    using T = decltype(zero);
    AxisRun<T>(sizes, inputs, out, grads ? &*grads : nullptr, launch.second)
        .run(kernels_for<T>(Isa(launch.first)), scratch);
  };
  out.dtype == DType::kFloat64 ? run_as(0.0) : run_as(0.0f);
}

}  // namespace

void bind_axis(pybind11::module_& module) { module.def("axis_forest", &run_axis); }

}  // namespace nf
