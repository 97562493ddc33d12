"""grouped_linear in C++, where 16-bit numbers are multiplied as fp32. See neuroforest.backends.grouped."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.arguments import GroupedGrads, GroupedInputs, GroupedNeeds
from neuroforest.backends.cpu import grouped_bfloat16
from neuroforest.backends.cpu.runtime import launch, native
from neuroforest.backends.grouped import GroupedProducts
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import GroupedCall

OUTPUT, ROWS_GRAD, PARAMETER_GRAD = range(3)


def _multiply(rows: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, out: Tensor, backward: bool) -> None:
    if out.itemsize == 2:
        wide = torch.empty_like(out, dtype=torch.float32)
        _multiply(rows.float(), weight.float(), None if bias is None else bias.float(), offsets, wide, backward)
        out.copy_(wide)
        return
    groups, outputs, inputs = weight.shape
    which, tensors = (ROWS_GRAD, (out, rows, weight, None)) if backward else (OUTPUT, (rows, out, weight, bias))
    native.grouped_product(which, tensors, offsets, groups, rows.shape[0], inputs, outputs, out, launch())


def _sum_products(
    grad: Tensor, rows: Tensor, offsets: Tensor, weight_grad: Tensor | None, bias_grad: Tensor | None
) -> None:
    if grad.itemsize == 2:
        grad, rows = grad.float(), rows.float()
    (count, outputs), inputs = grad.shape, 0 if weight_grad is None else rows.shape[1]
    tensors = (rows, grad, weight_grad, bias_grad)
    native.grouped_product(PARAMETER_GRAD, tensors, offsets, len(offsets) - 1, count, inputs, outputs, grad, launch())


_products = GroupedProducts(_multiply, _sum_products)


def _products_for(call: GroupedCall, dtype: torch.dtype) -> GroupedProducts:
    return grouped_bfloat16.products if grouped_bfloat16.suits(call, dtype) else _products


def grouped_linear_forward(inputs: GroupedInputs, call: GroupedCall, kept: Kept) -> Tensor:
    return _products_for(call, call.autocast or inputs.rows.dtype).forward(inputs, call, kept)


def grouped_linear_backward(
    grad: Tensor, inputs: GroupedInputs, call: GroupedCall, needs: GroupedNeeds, kept: Sequence[Tensor]
) -> GroupedGrads:
    return _products_for(call, grad.dtype).backward(grad, inputs, call, needs, kept)
