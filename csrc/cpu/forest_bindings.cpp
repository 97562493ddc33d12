// The forest ops as Python calls them. neuroforest/backends/cpu/forest.py is the other side.
#include <pybind11/stl.h>

#include <array>

#include "casters.h"
#include "isa.h"
#include "run.h"

namespace pybind11::detail {

template <>
struct type_caster<nf::Splits> : nf::EnumCaster<nf::Splits> {};

template <>
struct type_caster<nf::Forest>
    : nf::TupleCaster<nf::Forest, nf::Splits, nf::Gate, bool, bool, int64_t, int64_t, int64_t, int64_t, int, int64_t> {
};

}  // namespace pybind11::detail

namespace nf {
namespace {

using Buffers = std::array<Buffer, 6>;  // in the order of Tensors
using Launch = std::pair<int, int>;     // instruction set, threads

template <class T>
Tensors<T> to_tensors(const Buffers& buffers) {
  return std::apply([](auto... buffer) { return Tensors<T>{buffer.template as<T>()...}; }, buffers);
}

const char* name_of(Strategy strategy) {
  switch (strategy) {
    case Strategy::kAcrossRows:
      return "across rows";
    case Strategy::kAcrossTrees:
      return "across trees";
    case Strategy::kOnePath:
      return "one path";
  }
  throw std::logic_error("unknown strategy");
}

void trace(const Plan& plan) {
  using std::to_string;
  tracer.note_tier(name_of(plan.strategy));
  tracer.note_launch(to_string(plan.row_groups) + " x " + to_string(plan.tree_groups) + " tasks of " +
                     to_string(plan.group_rows) + " rows, in tiles of " + to_string(plan.tiling.rows) + " rows and " +
                     to_string(plan.tiling.step_trees) + " trees");
}

template <class T>
void run(const Forest& forest, Pass pass, const Buffers& values, const Buffers& grads, Buffer kept, Scratch& scratch,
         Launch launch) {
  if (forest.rows == 0) return;
  const Kernels<T>& kernels = kernels_for<T>(Isa(launch.first));
  ForestRun<T> run(reshaped(forest), pass, to_tensors<T>(values), to_tensors<T>(grads), kept.as<T>(), launch.second);
  if (tracer.note_launch) trace(run.plan());
  void* workspace = scratch.take<char>(run.workspace_bytes());
  pybind11::gil_scoped_release release;
  run.run(kernels, workspace);
}

bool is_double(const Buffers& values) { return values.front().dtype == DType::kFloat64; }

int64_t kept_size(const Forest& forest, int64_t element_size) {
  return forest.trees() * forest.logits() * kept_stride(forest, element_size);
}

void forward(const Forest& forest, const Buffers& values, Buffer kept, bool inference, Scratch scratch, Launch launch) {
  Pass pass = inference ? Pass::kInference : Pass::kForward;
  (is_double(values) ? run<double> : run<float>)(forest, pass, values, {}, kept, scratch, launch);
}

void backward(const Forest& forest, const Buffers& values, const Buffers& grads, Buffer kept, Scratch scratch,
              Launch launch) {
  (is_double(values) ? run<double> : run<float>)(forest, Pass::kBackward, values, grads, kept, scratch, launch);
}

template <class T>
void find(const Forest& forest, const Buffers& values, int64_t* index, Launch launch) {
  const Kernels<T>& kernels = kernels_for<T>(Isa(launch.first));
  pybind11::gil_scoped_release release;
  find_leaves(kernels, forest, to_tensors<T>(values), index, launch.second);
}

void leaf_index(const Forest& forest, Buffer x, Buffer weight, Buffer bias, Buffer index, Launch launch) {
  if (forest.rows == 0) return;
  if (tracer.note_tier) tracer.note_tier(name_of(Strategy::kOnePath));
  Buffers values{x, weight, bias};
  (is_double(values) ? find<double> : find<float>)(forest, values, index.as<int64_t>(), launch);
}

}  // namespace

void bind_forest(pybind11::module_& module) {
  module.def("forest_kept_size", kept_size);
  module.def("forest_forward", forward);
  module.def("forest_backward", backward);
  module.def("leaf_index", leaf_index);
}

}  // namespace nf
