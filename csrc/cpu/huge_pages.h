#pragma once

#include <cstdint>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace nf {

// A hint for a fresh tensor that is about to be written whole. Large ones come straight from the system, and taking
// their small pages one fault at a time can cost more than filling them.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 2 << 20;
  uintptr_t first = (uintptr_t(data) + kHugePage - 1) / kHugePage * kHugePage;
  uintptr_t last = (uintptr_t(data) + bytes) / kHugePage * kHugePage;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace nf
