#include "fibres.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <mutex>

namespace emulator {
namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr char kPoison = -1;  // NaN in every floating format

struct Context {
  ucontext_t state;
  jmp_buf jump;
  bool has_run = false;
};

// swapcontext makes a system call each time. Only a fibre's first start, and AddressSanitizer, need it.
void switch_context(Context& from, Context& to) {
#ifdef __SANITIZE_ADDRESS__
  swapcontext(&from.state, &to.state);
#else
  from.has_run = true;
  if (_setjmp(from.jump)) return;
  if (to.has_run) _longjmp(to.jump, 1);
  setcontext(&to.state);
#endif
}

struct Barrier {
  unsigned waiting = 0, phase = 0;
};

struct Warp {
  Barrier barrier;
  Words words[2][32];  // double-buffered, so that one barrier is enough
};

struct Fibre {
  Context context;
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  dim3 index;
  const Barrier* blocked_on;
  unsigned phase;
  bool done = false;  // parked between kernels, and fit to take the next
  std::vector<std::function<void()>> deferred[2];
};

std::mutex one_launch_at_a_time;
std::deque<Fibre> fibres;
std::vector<Warp> warps;
std::vector<char> shared;
Barrier whole_block;
Context scheduler;
const std::function<void()>* body;
unsigned self, threads;

void yield() { switch_context(fibres[self].context, scheduler); }

void serve() {
  for (;;) {
    (*body)();
    fibres[self].done = true;
    yield();
  }
}

void wait(Barrier& barrier, unsigned count) {
  if (++barrier.waiting == count) {
    barrier = {0, barrier.phase + 1};
  } else {
    fibres[self].blocked_on = &barrier;
    fibres[self].phase = barrier.phase;
  }
  yield();
}

void prepare(Fibre& fibre, unsigned number) {
  if (!fibre.done) {
    getcontext(&fibre.context.state);
    fibre.context.state.uc_stack = {fibre.stack, 0, kStackBytes};
    fibre.context.has_run = false;
    makecontext(&fibre.context.state, serve, 0);
  }
  fibre.index = {number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y};
  fibre.blocked_on = nullptr;
  fibre.done = false;
  for (auto& queue : fibre.deferred) queue.clear();
}

// Runs one warp as far as it can go, so that it races as far ahead of the others as barriers allow.
bool run_warp(unsigned first, unsigned count, unsigned& live) {
  bool moved = false;
  for (bool moving = true; moving && !failure;) {
    moving = false;
    for (unsigned i = 0; i < count && !failure; i++) {
      self = first + (settings.reverse ? count - 1 - i : i);
      Fibre& fibre = fibres[self];
      if (fibre.done || (fibre.blocked_on && fibre.blocked_on->phase == fibre.phase)) continue;
      threadIdx = fibre.index;
      fibre.blocked_on = nullptr;
      switch_context(scheduler, fibre.context);
      live -= fibre.done;
      moved = moving = true;
    }
  }
  return moved;
}

void run_block() {
  warps.assign((threads + 31) / 32, {});
  whole_block = {};
  std::fill(shared.begin(), shared.end(), kPoison);
  for (unsigned i = 0; i < threads; i++) prepare(fibres[i], i);
  for (unsigned live = threads; live && !failure;) {
    bool moved = false;
    for (unsigned i = 0; i < warps.size(); i++) {
      unsigned first = 32 * (settings.reverse ? warps.size() - 1 - i : i);
      moved |= run_warp(first, std::min(32u, threads - first), live);
    }
    if (!moved) fail("deadlock: some threads missed a barrier or a shuffle");
  }
}

}  // namespace

void fail(const char* message) {
  if (!failure) failure = message;
}

void abort_kernel(const char* message) {
  fail(message);
  for (;;) yield();
}

void run(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& kernel) {
  std::lock_guard lock(one_launch_at_a_time);
  threads = block.x * block.y * block.z;
  int64_t blocks = int64_t(grid.x) * grid.y * grid.z;
  if (!threads || threads > 1024 || !blocks || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
    return fail("invalid launch configuration");
  }
  if (shared_bytes > size_t(settings.shared_bytes)) return fail("too much shared memory");
  gridDim = grid;
  blockDim = block;
  body = &kernel;
  shared = std::vector<char>(shared_bytes);
  if (fibres.size() < threads) fibres.resize(threads);
  for (int64_t i = 0; i < blocks && !failure; i++) {
    if (settings.edge_blocks && i == settings.edge_blocks) i = std::max(i, blocks - settings.edge_blocks);
    int64_t number = settings.reverse ? blocks - 1 - i : i;
    blockIdx = {unsigned(number % grid.x), unsigned(number / grid.x % grid.y), unsigned(number / grid.x / grid.y)};
    run_block();
  }
}

int lane() { return self % 32; }

void block_barrier() { wait(whole_block, threads); }

const Words* exchange(Words words) {
  Warp& warp = warps[self / 32];
  Words* all = warp.words[warp.barrier.phase % 2];
  all[lane()] = words;
  wait(warp.barrier, 32);
  return all;
}

char* shared_bytes_at(size_t address, size_t count) {
  if (address + count > shared.size()) abort_kernel("shared memory access out of bounds");
  return shared.data() + address;
}

void defer(Queue queue, std::function<void()> work) { fibres[self].deferred[int(queue)].push_back(std::move(work)); }

void complete(Queue queue) {
  auto& pending = fibres[self].deferred[int(queue)];
  for (auto& work : pending) work();
  pending.clear();
}

}  // namespace emulator
