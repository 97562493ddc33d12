#include "tensor_cores.h"

#include "rounding.h"

namespace emulator {
namespace {

using TwoRows = std::array<Row, 2>;  // of a: the thread's own, and the one 8 further

uint16_t half_of(uint32_t word, int index) { return uint16_t(word >> 16 * (index % 2)); }

// Row `group` of a fragment whose k = 0..7 are in word `low` and k = 8..15 in word `high`.
Row row_in_registers(const Words* lanes, int group, int low, int high) {
  Row row;
  for (int k = 0; k < 16; k++) row[k] = half_of(lanes[group * 4 + k % 8 / 2].at[k < 8 ? low : high], k);
  return row;
}

TwoRows own_rows(const Words* lanes) {
  return {row_in_registers(lanes, lane() / 4, 0, 2), row_in_registers(lanes, lane() / 4, 1, 3)};
}

Row row_in_shared(Descriptor descriptor, int m) {
  auto field = [&](int shift) { return size_t(descriptor.bits >> shift & 0x3fff) * 16; };
  if (descriptor.bits & ~uint64_t(0x3fff3fff3fff)) abort_kernel("a descriptor field overflowed");
  Row row;
  for (int half = 0; half < 2; half++) {
    const char* bytes = shared_bytes_at(field(0) + m / 8 * field(32) + half * field(16), 128);
    auto block = reinterpret_cast<const uint16_t*>(bytes);
    for (int k = 0; k < 8; k++) row[half * 8 + k] = block[descriptor.transposed ? k * 8 + m % 8 : m % 8 * 8 + k];
  }
  return row;
}

void multiply(bool half, int n, float* d, const TwoRows& a, Descriptor b, bool add) {
  const Factors rows[] = {{a[0], half}, {a[1], half}};
  const int first_column = lane() % 4 * 2;
  for (int j = 0; j < n / 4; j++) {
    Factors column(row_in_shared(b, j / 2 * 8 + first_column + j % 2), half);
    for (int row = 0; row < 2; row++) {
      float& sum = d[j / 2 * 4 + row * 2 + j % 2];
      sum = add_dot(add ? sum : 0, rows[row], column);
    }
  }
}

}  // namespace

uint4 ldmatrix(uint32_t address, bool transposed) {
  Words own = {};
  memcpy(own.at, shared_bytes_at(address, 16), 16);
  const Words* rows = exchange(own);
  uint32_t result[4];
  int row = lane() / 4, pair = lane() % 4;
  for (int matrix = 0; matrix < 4; matrix++) {
    const Words* block = rows + 8 * matrix;
    result[matrix] = transposed ? half_of(block[2 * pair].at[row / 2], row) |
                                      uint32_t(half_of(block[2 * pair + 1].at[row / 2], row)) << 16
                                : block[row].at[pair];
  }
  return {result[0], result[1], result[2], result[3]};
}

void mma(bool half, float* d, uint4 a, uint32_t b0, uint32_t b1) {
  const Words* lanes = exchange({a.x, a.y, a.z, a.w, b0, b1});
  const TwoRows own = own_rows(lanes);
  const Factors rows[] = {{own[0], half}, {own[1], half}};
  for (int j = 0; j < 2; j++) {
    Factors column(row_in_registers(lanes, lane() % 4 * 2 + j, 4, 5), half);
    for (int row = 0; row < 2; row++) d[2 * row + j] = add_dot(d[2 * row + j], rows[row], column);
  }
}

void wgmma(bool half, int n, float* d, Descriptor a, Descriptor b, bool add) {
  int row = threadIdx.x / 32 % 4 * 16 + lane() / 4;
  defer(Queue::kProducts, [=] { multiply(half, n, d, {row_in_shared(a, row), row_in_shared(a, row + 8)}, b, add); });
}

void wgmma(bool half, int n, float* d, uint4 a, Descriptor b, bool add) {
  TwoRows rows = own_rows(exchange({a.x, a.y, a.z, a.w}));
  defer(Queue::kProducts, [=] { multiply(half, n, d, rows, b, add); });
}

}  // namespace emulator
