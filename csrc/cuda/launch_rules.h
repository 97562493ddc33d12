// How the forest kernels divide their work: rules on sizes and on the device's properties.
#pragma once

#include <algorithm>

#include "cuda/forest.h"
#include "cuda/launch.cuh"

namespace nf {

// ---- Kernels that loop over trees or rows, and cut that loop into parts to fill the device ----

// Blocks that must fit a multiprocessor, so that one works while another waits. fp64 needs every register.
template <class T>
constexpr int kResidentBlocks = sizeof(T) < sizeof(double) ? 2 : 1;

// How many parts give each multiprocessor that many blocks.
inline int64_t parts_to_fill(int blocks, int64_t threads_per_part, Stream stream) {
  return int64_t(multiprocessors(stream)) * blocks * kThreads / threads_per_part;
}

// Part p takes items p, p + parts and so on: `steps` of them, or one fewer.
struct Parts {
  int steps;
  int64_t parts;
  int64_t longer;  // parts that take the last step

  // A part that costs much to start or to finish needs several steps to be worth it.
  Parts(int64_t items, int64_t wanted, int fewest_steps)
      : steps(int(divide_up(items, std::max<int64_t>(1, std::min(wanted, items / fewest_steps))))),
        parts(divide_up<int64_t>(items, steps)),
        longer(items - (steps - 1) * parts) {}

  NF_INLINE int steps_of(int64_t part) const { return part < longer ? steps : part < parts ? steps - 1 : 0; }
};

// ---- Axis-aligned trees, which take a tile of rows through a part of the trees ----

constexpr int kAxisWarps = 4;  // in a block of a soft walk. They take the same rows, which then stay in the L1 cache.
// Warps that fill a multiprocessor. The gradient walk has the fewest, since each has sums of its own for x.
constexpr int kHardAxisWarps = 64, kSoftAxisWarps = 32, kAxisGradientWarps = 16;

// Past this, stacks in global memory do better: more warps fit, and the levels in use stay in the cache.
inline bool axis_stacks_fit(int64_t warp_bytes, Stream stream) {
  return 2 * kAxisWarps * warp_bytes <= shared_bytes_per_block(stream);
}

// All but the first two are for one row.
struct AxisWork {
  int64_t rows, trees;
  int64_t steps;       // in all trees
  int64_t sums;        // that each part clears, and that are then added up
  int64_t levels = 0;  // of each part's stack
};

inline Parts axis_parts(AxisWork work, int64_t warps_per_part, int resident_warps, Stream stream) {
  constexpr int64_t kLongestSum = 128;                             // trees, which keeps rounding small
  constexpr int64_t kCheapSums = 1 << 22, kMostNumbers = 1 << 25;  // in all parts
  int64_t to_fill = int64_t(multiprocessors(stream)) * resident_warps / warps_per_part;
  int64_t wanted = std::max({to_fill, int64_t(kAxisWarps), divide_up(work.trees, kLongestSum)});
  // Many sums are worth it only while the parts have as many steps.
  int64_t sums = std::max<int64_t>(1, work.sums);
  int64_t worthwhile = std::max(kCheapSums / work.rows, work.steps) / sums;
  return Parts(work.trees, std::min({wanted, worthwhile, kMostNumbers / work.rows / (sums + work.levels)}), 1);
}

// ---- The fused kernel ----

// How many warpgroups should share a multiprocessor's 65,536 registers: 4, 3 and 2 leave a thread 128, 168 and 255.
// A thread needs about 96 for its 32 logits, their gates and addresses, or 136 with values and dz; then its sums, twice
// where each product starts from zero (see `accumulate`); and 16 for each further plane of a 64 x 64 operand.
constexpr int resident_warpgroups(int sums, int planes, bool gradient, int block_bytes, int warpgroup_bytes) {
  constexpr int kMostSharedBytes = 227 << 10;  // of any card: registers saved for more warpgroups would go unused
  int registers = (gradient ? 136 : 96) + sums * (planes > 1 ? 2 : 1) + (planes - 1) * 16;
  int fitting = (kMostSharedBytes - block_bytes) / warpgroup_bytes;
  return registers <= 128 && fitting >= 4 ? 4 : registers <= 168 && fitting >= 3 ? 3 : 2;
}

// In one block. Four run as two blocks of two.
__host__ __device__ constexpr int most_warpgroups(int resident) { return resident == 4 ? 2 : resident; }

struct SweepSizes {
  int kept, streamed;  // images
  int resident;
  int block_bytes, warpgroup_bytes;  // of shared memory: a block's own, and more for each of its warpgroups
  bool gradient;
};

struct SweepSettings {
  int warpgroups;  // per block
  int blocks;      // along the kept images
  int per_part;    // streamed images per block
  int parts;
};

// The rule's settings, or the nearest possible to those that are `forced`.
inline SweepSettings sweep_settings(SweepSizes sizes, SweepChoice forced, Stream stream) {
  constexpr int kDriverBytes = 1024;  // per block
  constexpr int kStartUpSteps = 2;    // loading the kept images and writing the sums
  int per_multiprocessor = device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, stream);
  int per_block = shared_bytes_per_block(stream);

  // The most warpgroups at work. On a tie the output pass takes the larger block, whose warpgroups share what it
  // streams. The gradient passes take the smaller: separate blocks fall out of step, so one walks while one multiplies.
  int warpgroups = 1;
  int resident_blocks = 0;
  for (int count = 1; count <= std::min(most_warpgroups(sizes.resident), sizes.kept); count++) {
    int bytes = sizes.block_bytes + count * sizes.warpgroup_bytes;
    int blocks = std::min(sizes.resident / count, per_multiprocessor / (bytes + kDriverBytes));
    int gain = blocks * count - resident_blocks * warpgroups;
    bool better = forced.warpgroups > 0 ? count <= forced.warpgroups : gain > 0 || (gain == 0 && !sizes.gradient);
    if (bytes <= per_block && better) {
      warpgroups = count;
      resident_blocks = blocks;
    }
  }

  int blocks = divide_up(sizes.kept, warpgroups);
  auto in_parts = [&](int parts) {
    int per_part = divide_up(sizes.streamed, std::clamp(parts, 1, sizes.streamed));
    return SweepSettings{warpgroups, blocks, per_part, divide_up(sizes.streamed, per_part)};
  };
  if (forced.parts > 0) return in_parts(forced.parts);

  // Fill one wave of blocks or two, whichever ends sooner.
  int wave = multiprocessors(stream) * std::max(1, resident_blocks);
  SweepSettings one = in_parts(wave / blocks), two = in_parts(2 * wave / blocks);
  auto steps = [&](SweepSettings s) {
    return int64_t(divide_up(blocks * s.parts, wave)) * (s.per_part + kStartUpSteps);
  };
  return steps(two) < steps(one) ? two : one;
}

}  // namespace nf
