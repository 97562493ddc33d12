// The instruction sets that the kernels are built for, and the way into each build.
#pragma once

#include "axis.h"
#include "entmax_task.h"
#include "forest.h"
#include "grouped.h"

namespace nf {

// The same order as neuroforest.backends.cpu.runtime.INSTRUCTION_SETS.
enum class Isa { kPortable, kAvx2, kAvx512 };

template <class T>
struct Kernels {
  void (*forward)(const Task<T>&);
  void (*backward)(const Task<T>&);
  void (*across_trees_forward)(const Task<T>&);
  void (*across_trees_backward)(const Task<T>&);
  void (*one_path)(const Task<T>&);
  void (*leaf_index)(const Task<T>&, int64_t*);
  void (*entmax)(const EntmaxTask<T>&);
  void (*factored_forward)(const Task<T>&);
  void (*factored_backward)(const Task<T>&);
  void (*reached_forward)(const Task<T>&);
  void (*reached_backward)(const Task<T>&);
  bool (*reaches_at_most)(const Task<T>&, bool, int64_t, int64_t);
  bool (*is_finite)(const T*, int64_t);
  void (*grouped_output)(const GroupedTask<T>&);
  void (*grouped_rows_grad)(const GroupedTask<T>&);
  void (*grouped_parameter_grad)(const GroupedTask<T>&);
  bool (*axis_hard_forward)(const AxisTask<T>&);
  bool (*axis_hard_backward)(const AxisTask<T>&);
  bool (*axis_soft_forward)(const AxisTask<T>&);
  bool (*axis_soft_backward)(const AxisTask<T>&);
  bool (*axis_few_rows)(const AxisTask<T>&);
};

// The widest set that was built and that this processor runs. It runs the narrower ones too.
Isa best_isa();

template <class T>
const Kernels<T>& kernels_for(Isa isa);

}  // namespace nf
