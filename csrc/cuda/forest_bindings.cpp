#include "casters.h"
#include "cuda/forest.h"
#include "cuda/node_sums.h"

namespace pybind11::detail {

template <>
struct type_caster<nf::Call> : nf::TupleCaster<nf::Call, int64_t, int64_t, int64_t, int, int64_t, nf::Gate> {};
template <>
struct type_caster<nf::Forest>
    : nf::TupleCaster<nf::Forest, nf::Buffer, nf::Buffer, nf::Buffer, nf::Buffer, nf::Buffer> {};
template <>
struct type_caster<nf::Mixture> : nf::TupleCaster<nf::Mixture, nf::Buffer, nf::Buffer, nf::Buffer> {};
template <>
struct type_caster<nf::Paths> : nf::TupleCaster<nf::Paths, nf::Buffer, nf::Buffer, nf::Buffer> {};
template <>
struct type_caster<nf::SortedPaths>
    : nf::TupleCaster<nf::SortedPaths, nf::Buffer, nf::Buffer, nf::Buffer, int64_t, int64_t, int64_t> {};
template <>
struct type_caster<nf::NodeTerms> : nf::TupleCaster<nf::NodeTerms, nf::Buffer, nf::Buffer, int64_t, int64_t> {};
template <>
struct type_caster<nf::Precision> : nf::EnumCaster<nf::Precision> {};
template <>
struct type_caster<nf::Pass> : nf::EnumCaster<nf::Pass> {};
template <>
struct type_caster<nf::SweepChoice> : nf::TupleCaster<nf::SweepChoice, int, int> {};

}  // namespace pybind11::detail

namespace nf {

// These keep the GIL: they only queue work, and Scratch calls back into torch.
void bind_forest(pybind11::module_& module) {
  module.def("fused_fits", &fused_fits);
  module.def("fused_forward", &fused_forward);
  module.def("fused_backward", &fused_backward);
  module.def("force_sweep", &force_sweep);
  module.def("chosen_sweep", [](Pass pass, Call call, int64_t features, Precision precision, Stream stream) {
    SweepChoice choice = chosen_sweep(pass, call, features, precision, stream);
    return pybind11::make_tuple(choice.warpgroups, choice.parts);
  });
  module.def("reach_forward", &reach_forward);
  module.def("reach_backward", &reach_backward);
  module.def("mix_forward", &mix_forward);
  module.def("mix_backward", &mix_backward);
  module.def("oblivious_forward", &oblivious_forward);
  module.def("oblivious_backward", &oblivious_backward);
  module.def("follow_splits", &follow_splits);
  module.def("follow_logits", &follow_logits);
  module.def("retrace", &retrace);
  module.def("path_gradients", &path_gradients);
  module.def("sum_by_node", &sum_by_node);
}

}  // namespace nf
