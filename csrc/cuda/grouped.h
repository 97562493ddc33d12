// The grouped product. neuroforest/backends/grouped.py describes the calls.
#pragma once

#include "buffer.h"

namespace nf {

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
