// Whether a call should visit only the nodes that its rows reach. The costs are in rules.h.
#pragma once

#include "run.h"

namespace nf {

// As in neuroforest/backends/cpu/forest_kernel.py. None of them lets skipping hide a NaN that a dense pass would show.
enum class Skipping {
  kIfCheaper,
  kNever,
  kAlways,
  kAsForwardDid,  // in backward: the inputs have been looked at already
};

// By the sizes alone, which is all that most calls need to hear.
bool may_skip(const Forest& forest, Pass pass, Skipping skipping, int64_t element_size, int threads);

// By the values too. `run` is the call as it would run if it skipped, and `workspace` its memory.
template <class T>
bool should_skip(const ForestRun<T>& run, Skipping skipping, const Kernels<T>& kernels, void* workspace);

}  // namespace nf
