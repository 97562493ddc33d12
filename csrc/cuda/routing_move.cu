// Gathering rows, and summing them by group. Threads walk the output in order, so narrow rows fill a warp too.
#include "cuda/elements.cuh"
#include "cuda/launch.cuh"
#include "cuda/routing.h"

namespace nf {
namespace {

constexpr int kUnitsPerThread = 4;  // loads in flight

struct Gather {
  const int64_t* links;
  int64_t rows, slots, links_per_sample, lowest_link;
};

// A row is `width` units: the widest access that its size and address allow. Each link is checked even if that is 0.
template <class Unit>
__global__ void __launch_bounds__(kThreads)
    gather_units(Gather gather, const Unit* __restrict__ source, Unit* __restrict__ out, int64_t width) {
  const int64_t first = int64_t(blockIdx.x) * kThreads * kUnitsPerThread + threadIdx.x;
  const int64_t units_per_link = width ? width : 1;
  const bool one_sample = gather.links_per_sample == gather.rows;
  int64_t rows[kUnitsPerThread];
  int64_t links[kUnitsPerThread];
  NF_UNROLL
  for (int i = 0; i < kUnitsPerThread; i++) {
    rows[i] = (first + i * kThreads) / units_per_link;
    links[i] = rows[i] < gather.rows ? gather.links[rows[i]] : gather.lowest_link;
  }

  Unit units[kUnitsPerThread] = {};
  bool in_range = true;
  NF_UNROLL
  for (int i = 0; i < kUnitsPerThread; i++) {
    in_range &= links[i] >= gather.lowest_link && links[i] < gather.slots;
    if (width && rows[i] < gather.rows && links[i] >= 0 && links[i] < gather.slots) {
      int64_t sample = one_sample ? 0 : rows[i] / gather.links_per_sample;
      int64_t column = first + i * kThreads - rows[i] * width;
      units[i] = source[(sample * gather.slots + links[i]) * width + column];
    }
  }

  NF_UNROLL
  for (int i = 0; i < kUnitsPerThread; i++) {
    if (width && rows[i] < gather.rows) out[first + i * kThreads] = units[i];
  }
  if (!in_range) fail_assertion("a link or row index is out of range");
}

template <class Unit>
void gather_as(Gather gather, Buffer source, Buffer out, int64_t row_bytes, Stream stream) {
  int64_t width = row_bytes / int64_t(sizeof(Unit));
  int64_t blocks = divide_up<int64_t>(gather.rows * (width ? width : 1), kThreads * kUnitsPerThread);
  launch_threads(gather_units<Unit>, blocks * kThreads, stream, gather, source.as<const Unit>(), out.as<Unit>(), width);
}

template <class Real>
__global__ void __launch_bounds__(kThreads)
    sum_members(Buffer rows, const int64_t* order, const int64_t* offsets, Buffer out, int64_t groups, int64_t width) {
  const int64_t element = thread_number();
  const int64_t group = element / width;
  if (group >= groups) return;
  const int64_t column = element - group * width;
  Real total = 0;
  for (int64_t member = offsets[group], end = offsets[group + 1]; member < end; member++) {
    total += load<Real>(rows, order[member] * width + column);
  }
  store<Real>(out, element, total);
}

}  // namespace

void gather_rows(Buffer source, Buffer links, Buffer out, int64_t rows, int64_t row_bytes, int64_t slots,
                 int64_t links_per_sample, int64_t lowest_link, Stream stream) {
  Gather gather{links.as<int64_t>(), rows, slots, links_per_sample, lowest_link};
  uintptr_t addresses = uintptr_t(source.data) | uintptr_t(out.data) | uintptr_t(row_bytes);
  if (addresses % 16 == 0) return gather_as<uint4>(gather, source, out, row_bytes, stream);
  if (addresses % 8 == 0) return gather_as<uint64_t>(gather, source, out, row_bytes, stream);
  if (addresses % 4 == 0) return gather_as<uint32_t>(gather, source, out, row_bytes, stream);
  if (addresses % 2 == 0) return gather_as<uint16_t>(gather, source, out, row_bytes, stream);
  gather_as<uint8_t>(gather, source, out, row_bytes, stream);
}

void sum_groups(Buffer rows, Buffer order, Buffer offsets, Buffer out, int64_t groups, int64_t width, Stream stream) {
  with_real(rows.dtype, [&](auto real) {
    launch_threads(sum_members<decltype(real)>, groups * width, stream, rows, order.as<const int64_t>(),
                   offsets.as<const int64_t>(), out, groups, width);
  });
}

}  // namespace nf
