"""grouped_linear in CUDA. Pieces and slots are described in neuroforest.backends.grouped."""

from torch import Tensor

from neuroforest.backends.cuda import runtime
from neuroforest.backends.grouped import GroupedProducts, later_sums
from neuroforest.backends.shapes import divide_up
from neuroforest.backends.tensors import allows_tf32


def _multiply(rows: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, out: Tensor, backward: bool) -> None:
    sizes = (rows.shape[0], weight.shape[0], rows.shape[1], out.shape[1])
    runtime.native.grouped_multiply(
        rows, weight, bias, offsets, out, sizes, backward, allows_tf32(rows.dtype), runtime.stream(out)
    )


def _sum_products(
    grad: Tensor, rows: Tensor, offsets: Tensor, weight_grad: Tensor | None, bias_grad: Tensor | None
) -> None:
    (count, outputs), tile = grad.shape, runtime.native.grouped_tile
    inputs = 0 if weight_grad is None else rows.shape[1]
    later = later_sums(count, divide_up(outputs, tile) * (inputs // tile + 1), (weight_grad, bias_grad))
    sizes = (count, offsets.shape[0] - 1, inputs, outputs)
    runtime.native.grouped_sum_products(
        grad, rows, offsets, weight_grad, bias_grad, *later, sizes, allows_tf32(grad.dtype), runtime.stream(grad)
    )


PRODUCTS = GroupedProducts(_multiply, _sum_products)
