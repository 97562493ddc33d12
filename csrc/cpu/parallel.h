// Runs tasks on torch's OpenMP threads.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

namespace nf {

enum class Denormals { kEverywhere, kInResults };

// Treats denormals as zero in this thread while it lives. Products of many gates reach them, and on x86 each
// one can cost a hundred cycles. ARM cores handle them at full speed.
class FlushDenormals {
 public:
#if defined(__x86_64__)
  explicit FlushDenormals(Denormals where = Denormals::kEverywhere) {
    const unsigned in_operands = where == Denormals::kEverywhere ? _MM_DENORMALS_ZERO_ON : 0;
    _mm_setcsr((previous_ & ~_MM_DENORMALS_ZERO_MASK) | _MM_FLUSH_ZERO_ON | in_operands);
  }
  ~FlushDenormals() { _mm_setcsr(previous_); }

 private:
  unsigned previous_ = _mm_getcsr();
#else
  explicit FlushDenormals(Denormals = Denormals::kEverywhere) {}
#endif
};

// Calls body(0) to body(tasks - 1), which must not throw. A single thread never enters OpenMP, whose pool
// does not survive a fork. The team is always whole, because libgomp ends the threads that a team leaves out.
template <class Body>
void parallel_for(int64_t tasks, int threads, Body body) {
  if (threads <= 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; task++) body(task);
    return;
  }
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int64_t task = 0; task < tasks; task++) body(task);
}

}  // namespace nf
