// The kernel for a few rows takes small axis-aligned trees together, as a grove. The host sizes its scratch for one.
#pragma once

#include <cstdint>

namespace nf {

constexpr int64_t kGroveLeaves = 512;  // at most, unless it is one tree

}  // namespace nf
