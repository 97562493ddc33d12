// How the forest kernels divide their work: rules on sizes and on the device's properties.
#pragma once

#include <algorithm>

#include "cuda/launch.cuh"

namespace nf {

// ---- Kernels that loop over trees or rows, and cut that loop into parts to fill the device ----

inline int64_t parts_to_fill(int64_t threads_per_part, int64_t steps, Stream stream) {
  constexpr int64_t kThreadsPerMultiprocessor = 2048;
  constexpr int64_t kFewestSteps = 4;  // each part costs a partial sum
  int64_t wanted = multiprocessors(stream) * kThreadsPerMultiprocessor / threads_per_part;
  return std::max<int64_t>(1, std::min(wanted, steps / kFewestSteps));
}

// ---- The fused kernel ----

// How many warpgroups should share a multiprocessor's registers: 4, 3 and 2 leave a thread 128, 168 and 255.
constexpr int resident_warpgroups(int accumulators, int planes, bool gradient) {
  int registers = (gradient ? 136 : 96) + accumulators * (planes > 1 ? 2 : 1) + (planes - 1) * 16;
  return registers <= 128 ? 4 : registers <= 168 ? 3 : 2;
}

struct SweepSettings {
  int warpgroups;  // per block
  int blocks;      // along the kept images
  int per_part;    // streamed images per block
  int parts;
};

// A block needs `block_bytes` of shared memory, and `warpgroup_bytes` more for each of its warpgroups.
inline SweepSettings sweep_settings(int kept, int streamed, int resident, int block_bytes, int warpgroup_bytes,
                                    Stream stream) {
  constexpr int kDriverBytes = 1024;  // per block
  constexpr int kStartUpSteps = 2;    // loading the kept images and writing the sums
  int per_multiprocessor = device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, stream);
  int per_block = shared_bytes_per_block(stream);

  // The most warpgroups at work; then the fewest blocks, since a block's warpgroups share what it streams.
  int warpgroups = 1;
  int resident_blocks = 0;
  for (int count = 1; count <= std::min({resident == 4 ? 2 : resident, kept}); count++) {
    int bytes = block_bytes + count * warpgroup_bytes;
    int blocks = std::min(resident / count, per_multiprocessor / (bytes + kDriverBytes));
    if (bytes <= per_block && blocks * count >= resident_blocks * warpgroups) {
      warpgroups = count;
      resident_blocks = blocks;
    }
  }

  // Fill one wave of blocks or two, whichever ends sooner.
  int blocks = divide_up(kept, warpgroups);
  int wave = multiprocessors(stream) * std::max(1, resident_blocks);
  auto filling = [&](int waves) {
    int per_part = divide_up(streamed, std::max(1, waves * wave / blocks));
    return SweepSettings{warpgroups, blocks, per_part, divide_up(streamed, per_part)};
  };
  auto steps = [&](SweepSettings s) {
    return int64_t(divide_up(blocks * s.parts, wave)) * (s.per_part + kStartUpSteps);
  };
  return steps(filling(2)) < steps(filling(1)) ? filling(2) : filling(1);
}

}  // namespace nf
