// The forest ops as Python calls them. neuroforest/backends/cpu/forest.py is the other side.
#include <pybind11/stl.h>

#include <array>

#include "casters.h"
#include "isa.h"
#include "rules.h"
#include "run.h"
#include "skipping.h"

namespace pybind11::detail {

template <>
struct type_caster<nf::Splits> : nf::EnumCaster<nf::Splits> {};

template <>
struct type_caster<nf::Skipping> : nf::EnumCaster<nf::Skipping> {};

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
    case Strategy::kFactored:
      return "factored";
    case Strategy::kReached:
      return "reached nodes";
  }
  throw std::logic_error("unknown strategy");
}

void trace(const Plan& plan) {
  using std::to_string;
  tracer.note_tier(name_of(plan.strategy));
  std::string tiles =
      ", in tiles of " + to_string(plan.tiling.rows) + " rows and " + to_string(plan.tiling.step_trees) + " trees";
  tracer.note_launch(to_string(plan.row_groups) + " x " + to_string(plan.tree_groups) + " tasks of " +
                     to_string(plan.group_rows) + " rows" + (plan.tiling.stride ? tiles : ""));
}

// Returns whether it skipped the nodes that no row reaches, and so left `kept` alone.
template <class T>
bool run(const Forest& given, Pass pass, const Buffers& values, const Buffers& grads, Buffer kept, Skipping skipping,
         Scratch& scratch, Launch launch) {
  if (given.rows == 0) return false;
  const Forest forest = reshaped(given);
  const Kernels<T>& kernels = kernels_for<T>(Isa(launch.first));
  auto attempt = [&](Strategy strategy) {
    ForestRun<T> run(forest, pass, strategy, to_tensors<T>(values), to_tensors<T>(grads), kept.as<T>(), launch.second);
    void* workspace = scratch.take<char>(run.workspace_bytes());
    pybind11::gil_scoped_release release;
    if (strategy == Strategy::kReached && !should_skip(run, skipping, kernels, workspace)) return false;
    if (tracer.note_launch) trace(run.plan());
    run.run(kernels, workspace);
    return true;
  };
  if (may_skip(forest, pass, skipping, sizeof(T), launch.second) && attempt(Strategy::kReached)) return true;
  attempt(choose_strategy(forest, pass, rules::kCacheLine / sizeof(T)));
  return false;
}

bool is_double(const Buffers& values) { return values.front().dtype == DType::kFloat64; }

int64_t kept_size(const Forest& forest, int64_t element_size) {
  return forest.trees() * forest.logits() * kept_stride(forest, element_size);
}

bool forward(const Forest& forest, const Buffers& values, Buffer kept, bool inference, Skipping skipping,
             Scratch scratch, Launch launch) {
  Pass pass = inference ? Pass::kInference : Pass::kForward;
  return (is_double(values) ? run<double> : run<float>)(forest, pass, values, {}, kept, skipping, scratch, launch);
}

void backward(const Forest& forest, const Buffers& values, const Buffers& grads, Buffer kept, Skipping skipping,
              Scratch scratch, Launch launch) {
  (is_double(values) ? run<double> : run<float>)(forest, Pass::kBackward, values, grads, kept, skipping, scratch,
                                                 launch);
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
