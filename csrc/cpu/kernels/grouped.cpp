// The three products of grouped_linear, on one task's share.
#include "panels.h"
#include "passes.h"
#include "products.h"

namespace nf::NF_VARIANT {
namespace {

// With up to this many outputs, transposing the rows would cost more than it saves.
constexpr int64_t kFewOutputs = 12;

struct Operands {
  Matrix rows, out, weight;

  explicit Operands(const GroupedTask<Real>& task)
      : rows{task.rows, task.input_stride}, out{task.out, task.output_stride}, weight{task.weight, task.input_stride} {}
};

}  // namespace

void grouped_output(const GroupedTask<Real>& task) {
  auto [rows, out, weight] = Operands(task);
  if (task.outputs <= kFewOutputs) {
    for (int64_t row = 0; row < task.count; row++) {
      for (int64_t j = 0; j < task.outputs; j++) out[row][j] = task.bias ? task.bias[j] : 0;
    }
    multiply_transposed(rows, weight, out, {task.count, task.outputs, task.inputs}, Write::kAdd);
    return;
  }
  int64_t stride = vectors_for(task.count) * kLanes;
  Matrix rows_transposed{task.scratch, stride};
  Matrix out_transposed = rows_transposed.from(task.inputs);
  Source({rows, task.count, task.inputs, rows_transposed}).project(weight, task.bias, task.outputs, 0, out_transposed);
  tile_to_rows(out_transposed, out, task.count, task.outputs);
}

void grouped_rows_grad(const GroupedTask<Real>& task) {
  auto [rows_grad, grad, weight] = Operands(task);
  multiply(as_is(grad), weight, rows_grad, {task.count, task.inputs, task.outputs}, Write::kOverwrite);
}

void grouped_parameter_grad(const GroupedTask<Real>& task) {
  auto [rows, grad, weight_grad] = Operands(task);
  if (task.weight) {
    multiply(transposed(grad), rows, weight_grad, {task.outputs, task.inputs, task.count}, Write::kOverwrite);
  }
  if (task.bias) {
    const Real one = 1;
    multiply({&one, 0, 0}, grad, {task.bias, 0}, {1, task.outputs, task.count}, Write::kOverwrite);
  }
}

}  // namespace nf::NF_VARIANT
