// Sorting, gathering and summing rows. neuroforest/backends/routing.py describes the calls.
#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>

#include "casters.h"
#include "forest.h"
#include "huge_pages.h"
#include "parallel.h"
#include "rules.h"

namespace nf {
namespace {

constexpr int64_t kBytesPerTask = 64 << 10;
constexpr int64_t kBytesAhead = 4 << 10;  // the hardware cannot guess which row is next

void prefetch(const char* from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += rules::kCacheLine) __builtin_prefetch(from + at);
}

// Becomes an IndexError.
void check_range(const int64_t* values, int64_t count, int64_t lowest, int64_t limit, const char* name) {
  uint64_t margins = 0;  // a value out of range makes one negative, in a loop that vectorises
  for (int64_t i = 0; i < count; i++) margins |= (uint64_t(values[i]) - lowest) | (limit - 1 - uint64_t(values[i]));
  if (int64_t(margins) >= 0) return;
  const int64_t* bad = std::find_if(values, values + count, [=](int64_t v) { return v < lowest || v >= limit; });
  throw std::out_of_range(std::string(name) + " " + std::to_string(*bad) + " is out of range: it must be from " +
                          std::to_string(lowest) + " to " + std::to_string(limit - 1));
}

// Calls body(first, last) on stretches of the rows.
template <class Body>
void for_row_ranges(int64_t rows, int64_t row_bytes, int threads, Body body) {
  int64_t per_task = kBytesPerTask / (row_bytes + 1) + 1;
  parallel_for(ceil_div(rows, per_task), threads,
               [&](int64_t task) { body(task * per_task, std::min(rows, (task + 1) * per_task)); });
}

void partition(Buffer group_buffer, int64_t rows, int64_t count, Buffer packed) {
  const int64_t* groups = group_buffer.as<int64_t>();
  int64_t* order = packed.as<int64_t>();
  int64_t* position = order + rows;
  int64_t* offsets = position + rows;
  check_range(groups, rows, 0, count, "group id");
  std::fill_n(offsets, count + 1, 0);
  for (int64_t row = 0; row < rows; row++) position[row] = offsets[groups[row] + 1]++;
  std::partial_sum(offsets, offsets + count + 1, offsets);
  for (int64_t row = 0; row < rows; row++) {
    position[row] += offsets[groups[row]];
    order[position[row]] = row;
  }
}

void gather_rows(Buffer source, Buffer link_buffer, Buffer out, int64_t rows, int64_t row_bytes, int64_t slots,
                 int64_t links_per_sample, int64_t lowest_link, int threads) {
  const int64_t* links = link_buffer.as<int64_t>();
  check_range(links, rows, lowest_link, slots, lowest_link < 0 ? "link" : "row index");
  if (row_bytes == 0) return;
  prefer_huge_pages(out.data, rows * row_bytes);
  const int64_t ahead = kBytesAhead / std::max(row_bytes, rules::kCacheLine) + 1;
  for_row_ranges(rows, row_bytes, threads, [&](int64_t first, int64_t last) {
    for (int64_t sample = first / links_per_sample, row = first; row < last; sample++) {
      const char* sample_rows = source.as<char>() + sample * slots * row_bytes;
      for (int64_t end = std::min(last, (sample + 1) * links_per_sample); row < end; row++) {
        char* target = out.as<char>() + row * row_bytes;
        if (row + ahead < end && links[row + ahead] >= 0) {
          prefetch(sample_rows + links[row + ahead] * row_bytes, std::min(row_bytes, kBytesAhead));
        }
        if (links[row] < 0) {
          memset(target, 0, row_bytes);
        } else {
          memcpy(target, sample_rows + links[row] * row_bytes, row_bytes);
        }
      }
    }
  });
}

template <class T>
void sum_groups_as(const T* rows, const int64_t* order, const int64_t* offsets, T* out, int64_t groups, int64_t width,
                   int threads) {
  prefer_huge_pages(out, groups * width * sizeof(T));
  for_row_ranges(groups, width * sizeof(T), threads, [&](int64_t first, int64_t last) {
    std::fill(out + first * width, out + last * width, T(0));
    for (int64_t group = first; group < last; group++) {
      for (int64_t member = offsets[group]; member < offsets[group + 1]; member++) {
        const T* row = rows + order[member] * width;
        std::transform(row, row + width, out + group * width, out + group * width, std::plus<T>());
      }
    }
  });
}

void sum_groups(Buffer rows, Buffer order, Buffer offsets, Buffer out, int64_t groups, int64_t width, int threads) {
  auto run = [&](auto* typed_rows, auto* typed_out) {
    sum_groups_as(typed_rows, order.as<int64_t>(), offsets.as<int64_t>(), typed_out, groups, width, threads);
  };
  rows.dtype == DType::kFloat64 ? run(rows.as<double>(), out.as<double>()) : run(rows.as<float>(), out.as<float>());
}

}  // namespace

void bind_routing(pybind11::module_& module) {
  module.def("partition", &partition, WithoutGil());
  module.def("gather_rows", &gather_rows, WithoutGil());
  module.def("sum_groups", &sum_groups, WithoutGil());
}

}  // namespace nf
