"""grouped_linear in Triton. Pieces and slots are described in neuroforest.backends.grouped."""

from typing import Any

import torch
import triton
from torch import Tensor

from neuroforest.backends.gpu.protocol import LONGEST_CHAIN
from neuroforest.backends.grouped import GroupedProducts, later_pieces, later_sums
from neuroforest.backends.shapes import divide_up
from neuroforest.backends.tensors import allows_tf32
from neuroforest.backends.triton import grouped_kernels as kernels
from neuroforest.backends.triton.launch import launch

ADD_TILE = 1024
TILE_ROW_BYTES = 128  # along the summed axis


def _settings(operand: Tensor, columns: int) -> dict[str, Any]:
    """Tiles whose three stages fit the 99 KB of shared memory that every supported GPU has."""
    side = 128 if operand.itemsize == 2 else 64
    exact = "tf32x3" if operand.dtype == torch.float32 else "ieee"
    return {
        "M": side,
        "N": min(side, max(16, triton.next_power_of_2(columns))),
        "K": TILE_ROW_BYTES // operand.itemsize,
        "PRECISION": "tf32" if allows_tf32(operand.dtype) else exact,
        "CHAIN": LONGEST_CHAIN,
        "num_warps": side // 16,
        "num_stages": 3,
    }


def _multiply(rows: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, out: Tensor, backward: bool) -> None:
    groups, (count, columns) = weight.shape[0], out.shape
    settings = _settings(rows, columns)
    grid = ((groups + later_pieces(count, settings["M"])) * divide_up(columns, settings["N"]),)
    sizes = (count, groups, rows.shape[1], columns)
    launch(kernels.multiply, grid, rows, weight, bias, offsets, out, *sizes, backward, **settings)


def _sum_products(
    grad: Tensor, rows: Tensor, offsets: Tensor, weight_grad: Tensor | None, bias_grad: Tensor | None
) -> None:
    groups, (count, outputs) = offsets.shape[0] - 1, grad.shape
    inputs = 0 if weight_grad is None else rows.shape[1]
    settings = _settings(grad, inputs)
    tiles = divide_up(outputs, settings["M"]) * (divide_up(inputs, settings["N"]) + (bias_grad is not None))
    span, sums, owners = later_sums(count, tiles, (weight_grad, bias_grad))
    pieces, size = sums.shape
    grads = (sums, owners, weight_grad, bias_grad)
    grid = ((groups + pieces) * tiles,)
    launch(kernels.sum_products, grid, grad, rows, offsets, *grads, count, groups, span, inputs, outputs, **settings)
    if pieces:
        launch(kernels.add_later_sums, (divide_up(size, ADD_TILE),), *grads, pieces, inputs, outputs, ADD_TILE)


PRODUCTS = GroupedProducts(_multiply, _sum_products)
