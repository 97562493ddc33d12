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

template <class T>
void run(const Forest& forest, Pass pass, const Buffers& values, const Buffers& grads, Buffer kept, Scratch& scratch,
         Launch launch) {
  if (forest.rows == 0) return;
  const Kernels<T>& kernels = kernels_for<T>(Isa(launch.first));
  ForestRun<T> run(reshaped(forest), pass, to_tensors<T>(values), to_tensors<T>(grads), kept.as<T>(), launch.second);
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

}  // namespace

void bind_forest(pybind11::module_& module) {
  module.def("forest_kept_size", kept_size);
  module.def("forest_forward", forward);
  module.def("forest_backward", backward);
}

}  // namespace nf
