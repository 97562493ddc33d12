// Runs CUDA kernels on the CPU: one fibre per thread, one block at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// The card to imitate, and how to schedule it. Tests set these.
struct Settings {
  int architecture = 90;
  int multiprocessors = 2;
  int shared_bytes = 227 << 10;
  bool reverse = false;     // run a block's threads last to first; one order or the other exposes a missing barrier
  int64_t edge_blocks = 0;  // run only this many blocks at each end of a grid, to reach huge offsets quickly
};
inline Settings settings;

// The first failure since the last cudaGetLastError, or null.
inline thread_local const char* failure;
void fail(const char* message);
[[noreturn]] void abort_kernel(const char* message);

void run(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& kernel);

int lane();
void block_barrier();

// Shows the warp this lane's words, and gives every lane's. A lane that stays away is a deadlock.
struct Words {
  uint32_t at[6];
};
const Words* exchange(Words words);

// Dynamic shared memory, checked against the launch's size.
char* shared_bytes_at(size_t address, size_t count);

// Work that a thread has started and that takes effect only when the thread waits for it.
enum class Queue { kCopies, kProducts };
void defer(Queue queue, std::function<void()> work);
void complete(Queue queue);

}  // namespace emulator
