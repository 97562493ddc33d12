// Axis-aligned trees. neuroforest/backends/gpu/axis.py says what each kernel computes.
#pragma once

#include "buffer.h"

namespace nf {

// As in neuroforest/backends/shapes.py.
struct AxisSizes {
  int64_t rows, features, trees, splits, words, depth, width, outputs;
};

// x has any floating dtype. The parameters are fp32, or fp64 with it.
struct AxisForest {
  Buffer x, threshold, sharpness, leaves, splits, spans, categories;
};

// In the dtypes of the inputs.
struct AxisGradients {
  Buffer x, threshold, sharpness, leaves;
};

void axis_forward(AxisForest in, Buffer out, AxisSizes sizes, Scratch scratch, Stream stream);
// Of soft trees.
void axis_backward(Buffer grad, AxisForest in, AxisGradients grads, AxisSizes sizes, Scratch scratch, Stream stream);
// The leaf that each row reaches in each hard tree, among those of all trees: int64 [rows, trees].
void axis_ends(AxisForest in, Buffer ends, AxisSizes sizes, Scratch scratch, Stream stream);

}  // namespace nf
