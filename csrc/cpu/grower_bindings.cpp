// One round of boosting for several forests at once. neuroforest/backends/cpu/grower.py describes the call.
#include <atomic>
#include <new>

#include "casters.h"
#include "grower.h"
#include "parallel.h"

namespace pybind11::detail {
template <>
struct type_caster<nf::GrowthRules>
    : nf::TupleCaster<nf::GrowthRules, int, int, int, float, float, float, float, float> {};
}  // namespace pybind11::detail

namespace nf {
namespace {

void grow_trees(Buffer bins, Buffer bin_counts, Buffer weights, Buffer guide_gradient, Buffer guide_hessian,
                Buffer gradient, Buffer hessian, Buffer seeds, Buffer raw, Buffer splits, Buffer leaves, Buffer sizes,
                int forests, int64_t rows, int features, int guides, int outputs, bool shares_bins, GrowthRules rules,
                int threads) {
  const int64_t most_leaves = int64_t(1) << rules.depth;
  std::atomic<bool> is_out_of_memory = false;
  parallel_for(forests, threads, [&](int64_t forest) {
    FlushDenormals flush;
    const uint8_t* own_bins = bins.as<uint8_t>() + (shares_bins ? 0 : forest * features * rows);
    const BinnedTable table{own_bins, bin_counts.as<int32_t>(), rows, features};
    auto own = [&](Buffer buffer, int width) { return buffer.as<float>() + forest * rows * width; };
    const Growth growth{own(weights, 1),
                        {own(guide_gradient, guides), own(guide_hessian, guides), guides},
                        {own(gradient, outputs), own(hessian, outputs), outputs},
                        seeds.as<uint64_t>()[forest],
                        own(raw, outputs),
                        splits.as<GrownSplit>() + forest * (most_leaves - 1),
                        leaves.as<float>() + forest * most_leaves * outputs};
    try {
      sizes.as<int64_t>()[forest] = grow_tree(table, rules, growth);
    } catch (const std::bad_alloc&) {
      is_out_of_memory = true;
    }
  });
  if (is_out_of_memory) throw std::bad_alloc();
}

}  // namespace

void bind_grower(pybind11::module_& module) {
  module.attr("MOST_GUIDES") = kMostGuides;
  module.def("grow_trees", &grow_trees, WithoutGil());
}

}  // namespace nf
