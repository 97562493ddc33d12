// Runs tasks on torch's OpenMP threads.
#pragma once

#include <algorithm>
#include <cstdint>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#if !defined(__APPLE__)
// libgomp's entry points, which GCC makes of `#pragma omp parallel`. Clang would make calls of its own libomp instead,
// whose threads would be a second pool that competes with torch's.
extern "C" {
void GOMP_parallel(void (*member)(void*), void* data, unsigned threads, unsigned flags) noexcept;
int omp_get_num_threads() noexcept;
int omp_get_thread_num() noexcept;
}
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

// Calls member(rank, size) on each thread of a team.
template <class Member>
void run_team([[maybe_unused]] int threads, Member member) {
#if defined(__APPLE__)
  member(0, 1);
#else
  auto start = [](void* data) noexcept { (*static_cast<Member*>(data))(omp_get_thread_num(), omp_get_num_threads()); };
  GOMP_parallel(start, &member, threads, 0);
#endif
}

// Calls body(0) to body(tasks - 1), which must not throw. A single thread never enters OpenMP, whose pool
// does not survive a fork. The team is always whole, because libgomp ends the threads that a team leaves out.
template <class Body>
void parallel_for(int64_t tasks, int threads, Body body) {
  if (threads <= 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; task++) body(task);
    return;
  }
  run_team(threads, [&](int64_t rank, int64_t size) {
    // OpenMP's static schedule: the first threads, which start soonest, take the tasks that are left over.
    auto first_of = [&](int64_t member) { return member * (tasks / size) + std::min(member, tasks % size); };
    for (int64_t task = first_of(rank), end = first_of(rank + 1); task < end; task++) body(task);
  });
}

}  // namespace nf
