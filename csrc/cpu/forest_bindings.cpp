// The forest ops as Python calls them. neuroforest/backends/cpu/forest.py is the other side.
#include <pybind11/stl.h>

#include <array>
#include <tuple>

#include "casters.h"
#include "isa.h"
#include "run.h"

namespace nf {
namespace {

namespace py = pybind11;

using Buffers = std::array<Buffer, 6>;  // in the order of Tensors
using Launch = std::pair<int, int>;     // instruction set, threads
using Fields = std::tuple<int, Gate, bool, int64_t, int64_t, int64_t, int64_t, int, int64_t>;  // of Forest

Forest to_forest(const Fields& fields) {
  return std::apply([](int splits, auto... rest) { return Forest{Splits(splits), rest...}; }, fields);
}

template <class T>
Tensors<T> to_tensors(const Buffers& buffers) {
  return std::apply([](auto... buffer) { return Tensors<T>{buffer.template as<T>()...}; }, buffers);
}

// Scratch comes from torch, so that its profiler and its out-of-memory error cover it.
py::object allocate(int64_t bytes) {
  py::module_ torch = py::module_::import("torch");
  return torch.attr("empty")(bytes, py::arg("dtype") = torch.attr("uint8"), py::arg("device") = "cpu");
}

template <class T>
void run_as(const Forest& forest, Pass pass, const Buffers& values, const Buffers& grads, Buffer kept, Launch launch) {
  const Kernels<T>& kernels = kernels_for<T>(Isa(launch.first));
  auto kernel = pass == Pass::kBackward  ? kernels.backward
                : pass == Pass::kOnePath ? kernels.one_path
                                         : kernels.forward;
  ForestRun<T> run(forest, pass, to_tensors<T>(values), to_tensors<T>(grads), kept.as<T>(),
                   kept_stride(forest, sizeof(T)), launch.second);
  py::object workspace = allocate(run.workspace_bytes());
  void* memory = workspace.cast<Buffer>().data;
  py::gil_scoped_release release;
  run.run(kernel, memory);
}

void run(const Forest& forest, Pass pass, const Buffers& values, const Buffers& grads, Buffer kept, Launch launch) {
  if (forest.rows == 0) return;
  if (values.front().dtype == DType::kFloat64) {
    run_as<double>(forest, pass, values, grads, kept, launch);
  } else {
    run_as<float>(forest, pass, values, grads, kept, launch);
  }
}

}  // namespace

void bind_forest(py::module_& module) {
  module.def("forest_kept_size", [](const Fields& fields, int64_t element_size) {
    Forest forest = to_forest(fields);
    return forest.trees() * forest.logits() * kept_stride(forest, element_size);
  });
  module.def("forest_forward",
             [](const Fields& fields, const Buffers& values, Buffer kept, bool inference, Launch launch) {
               Forest forest = to_forest(fields);
               bool one_path = inference && to_tensors<void>(values).leaves && prefers_one_path(forest);
               run(forest, one_path ? Pass::kOnePath : Pass::kForward, values, {}, kept, launch);
             });
  module.def("forest_backward",
             [](const Fields& fields, const Buffers& values, const Buffers& grads, Buffer kept, Launch launch) {
               run(to_forest(fields), Pass::kBackward, values, grads, kept, launch);
             });
}

}  // namespace nf
