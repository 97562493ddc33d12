// ldmatrix, mma.sync and wgmma, by the fragment and descriptor layouts of the PTX manual.
#pragma once

#include "cuda_runtime.h"

namespace emulator {

uint4 ldmatrix(uint32_t address, bool transposed);
void mma(bool half, float* d, uint4 a, uint32_t b0, uint32_t b1);

struct Descriptor {
  uint64_t bits;
  bool transposed;
};

// These read shared memory and write d only when the thread waits for its products.
void wgmma(bool half, int n, float* d, Descriptor a, Descriptor b, bool add);
void wgmma(bool half, int n, float* d, uint4 a, Descriptor b, bool add);

}  // namespace emulator
