// Comparing memory, several times faster than torch.equal.
#include <atomic>
#include <cstring>

#include "casters.h"
#include "forest.h"
#include "parallel.h"

namespace nf {
namespace {

constexpr int64_t kComparedPerTask = 256 << 10;

bool same_bytes(Buffer a, Buffer b, int64_t bytes, int threads) {
  std::atomic<bool> same = true;
  parallel_for(ceil_div(bytes, kComparedPerTask), threads, [&](int64_t task) {
    const Range part = Range{0, bytes}.take(task * kComparedPerTask, kComparedPerTask);
    if (same && std::memcmp(a.as<char>() + part.begin, b.as<char>() + part.begin, part.size())) same = false;
  });
  return same;
}

}  // namespace

void bind_compare(pybind11::module_& module) { module.def("same_bytes", &same_bytes, WithoutGil()); }

}  // namespace nf
