// grouped_linear: each group's product is cut into tasks, which the threads take in turn.
// No sum is shared between tasks, so the result does not depend on the number of threads.
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>
#include <vector>

#include "casters.h"
#include "huge_pages.h"
#include "isa.h"
#include "parallel.h"

namespace nf {
namespace {

// The same order as in neuroforest/backends/cpu/grouped.py.
enum class GroupedPass { kOutput, kRowsGrad, kParameterGrad };

struct Sizes {
  int64_t count, inputs, outputs;
};

constexpr int64_t kWhole = INT64_MAX / 2;
constexpr Sizes kLargestTask[] = {{kGroupedRows, kWhole, 512}, {264, 256, kWhole}, {kWhole, 256, 528}};  // by pass
constexpr int64_t kFewestProductsForThreads = 1 << 17;

void check_offsets(const int64_t* offsets, int64_t groups, int64_t rows) {
  if (offsets[0] != 0 || offsets[groups] != rows || !std::is_sorted(offsets, offsets + groups + 1)) {
    throw std::out_of_range("part.offsets must rise from 0 to the number of rows");
  }
}

template <class T>
T* advanced(T* pointer, int64_t elements) {
  return pointer ? pointer + elements : nullptr;
}

// `all` describes the whole call. An empty group still has parameter gradients to zero.
template <class T>
std::vector<GroupedTask<T>> cut(GroupedPass pass, const GroupedTask<T>& all, const int64_t* offsets, int64_t groups) {
  check_offsets(offsets, groups, all.count);
  const Sizes most = kLargestTask[int(pass)];
  std::vector<GroupedTask<T>> tasks;
  for (int64_t group = 0; group < groups; group++) {
    const int64_t end = offsets[group + 1];
    for (int64_t row = offsets[group]; row < end + (pass == GroupedPass::kParameterGrad); row += most.count) {
      for (int64_t output = 0; output == 0 || output < all.outputs; output += most.outputs) {
        for (int64_t input = 0; input == 0 || input < all.inputs; input += most.inputs) {
          GroupedTask<T> task = all;
          task.rows = advanced(all.rows, row * all.input_stride + input);
          task.out = advanced(all.out, row * all.outputs + output);
          task.weight = advanced(all.weight, (group * all.outputs + output) * all.inputs + input);
          task.bias = input == 0 ? advanced(all.bias, group * all.outputs + output) : nullptr;
          task.count = std::min(most.count, end - row);
          task.inputs = std::min(most.inputs, all.inputs - input);
          task.outputs = std::min(most.outputs, all.outputs - output);
          tasks.push_back(task);
        }
      }
    }
  }
  return tasks;
}

template <class T>
void run_grouped(GroupedPass pass, const std::array<Buffer, 4>& tensors, const int64_t* offsets, int64_t groups,
                 Sizes sizes, Scratch& scratch, Isa isa, int threads) {
  const auto [count, inputs, outputs] = sizes;
  const auto& [rows, out, weight, bias] = tensors;
  GroupedTask<T> all{rows.as<T>(), out.as<T>(), weight.as<T>(), bias.as<T>(), count,
                     inputs,       outputs,     inputs,         outputs,      nullptr};
  const std::vector<GroupedTask<T>> tasks = cut(pass, all, offsets, groups);
  if (tasks.size() == 1 || double(count + groups) * inputs * outputs < kFewestProductsForThreads) threads = 1;

  const Kernels<T>& kernels = kernels_for<T>(isa);
  auto kernel = kernels.grouped_output;
  int64_t scratch_per_thread = 0;
  if (pass == GroupedPass::kOutput) {
    scratch_per_thread = (inputs + std::min(outputs, kLargestTask[int(pass)].outputs)) * kGroupedRows;
    all.scratch = scratch.take<T>(threads * scratch_per_thread);
    prefer_huge_pages(out.data, count * outputs * sizeof(T));
  } else if (pass == GroupedPass::kRowsGrad) {
    kernel = kernels.grouped_rows_grad;
    prefer_huge_pages(rows.data, count * inputs * sizeof(T));
  } else {
    kernel = kernels.grouped_parameter_grad;
    prefer_huge_pages(weight.data, groups * outputs * inputs * sizeof(T));
  }

  pybind11::gil_scoped_release release;
  std::atomic<size_t> next = 0;
  parallel_for(threads, threads, [&](int64_t thread) {
    FlushDenormals flush;  // the gradients of confident rows reach them
    for (size_t index = next++; index < tasks.size(); index = next++) {
      GroupedTask<T> task = tasks[index];
      task.scratch = advanced(all.scratch, thread * scratch_per_thread);
      kernel(task);
    }
  });
}

// `tensors` are rows, out, weight and bias, or their gradients, as in GroupedTask.
void grouped_product(int pass, const std::array<Buffer, 4>& tensors, Buffer offsets, int64_t groups, int64_t count,
                     int64_t inputs, int64_t outputs, Scratch scratch, std::pair<int, int> launch) {
  auto run_as = tensors[1].dtype == DType::kFloat64 ? run_grouped<double> : run_grouped<float>;
  run_as(GroupedPass(pass), tensors, offsets.as<int64_t>(), groups, {count, inputs, outputs}, scratch,
         Isa(launch.first), launch.second);
}

}  // namespace

void bind_grouped(pybind11::module_& module) {
  module.def("grouped_product", &grouped_product);
  module.def("check_offsets",
             [](Buffer offsets, int64_t groups, int64_t rows) { check_offsets(offsets.as<int64_t>(), groups, rows); });
  module.def("prefer_huge_pages", [](Buffer tensor, int64_t bytes) { prefer_huge_pages(tensor.data, bytes); });
}

}  // namespace nf
