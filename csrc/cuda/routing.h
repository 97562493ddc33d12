// The routing kernels. neuroforest/backends/routing.py and grouped.py describe the calls.
#pragma once

#include "buffer.h"

namespace nf {

constexpr int kDigitBits = 8;

void sort_digit(Buffer groups, int64_t rows, int64_t count, int shift, Buffer before, Buffer order, Buffer position,
                Buffer offsets, Scratch scratch, Stream stream);

void gather_rows(Buffer source, Buffer links, Buffer out, int64_t rows, int64_t row_bytes, int64_t slots,
                 int64_t links_per_sample, int64_t lowest_link, Stream stream);

void sum_groups(Buffer rows, Buffer order, Buffer offsets, Buffer out, int64_t groups, int64_t width, Stream stream);

constexpr int kGroupedTile = 128;

// The sizes of one product. `rows` is [count, inputs] and `out` or `grad` is [count, outputs].
struct GroupedSizes {
  int64_t count, groups, inputs, outputs;
};

// Each group's weight is [outputs, inputs], or in backward [inputs, outputs].
void grouped_multiply(Buffer rows, Buffer weight, Buffer bias, Buffer offsets, Buffer out, GroupedSizes sizes,
                      bool backward, bool allow_tf32, Stream stream);

void grouped_sum_products(Buffer grad, Buffer rows, Buffer offsets, Buffer weight_grad, Buffer bias_grad, int64_t span,
                          Buffer sums, Buffer owners, GroupedSizes sizes, bool allow_tf32, Stream stream);

}  // namespace nf
