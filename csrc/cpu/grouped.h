// A share of one of grouped_linear's products, all within one group: what the host hands to a kernel.
#pragma once

#include <cstdint>

namespace nf {

// The most rows in a task of the output, which transposes them.
constexpr int64_t kGroupedRows = 64;

template <class T>
struct GroupedTask {
  T* rows;                         // [count, inputs]: the rows, or their gradient
  T* out;                          // [count, outputs]: the output, or its gradient
  T* weight;                       // [outputs, inputs], or its gradient
  T* bias;                         // [outputs], or its gradient. It may be null, and so may the weight's gradient.
  int64_t count, inputs, outputs;  // of this share, at which the pointers point
  int64_t input_stride, output_stride;
  T* scratch;  // for the output: [inputs + outputs, kGroupedRows]
};

}  // namespace nf
