"""Axis-aligned trees on the Triton kernels."""

import torch
import triton
from torch import Tensor

from neuroforest.backends.arguments import AxisInputs
from neuroforest.backends.gpu.axis import TILE_ROWS
from neuroforest.backends.interface import Tensors
from neuroforest.backends.shapes import AxisCall, divide_up
from neuroforest.backends.tensors import wide_dtype
from neuroforest.backends.triton import axis_kernels as kernels
from neuroforest.backends.triton import launch as launching
from neuroforest.backends.triton.launch import launch
from neuroforest.backends.triton.routing import MOVER

PROGRAMS_PER_MULTIPROCESSOR = 16  # of one warp
LONGEST_SUM = 128  # trees, which keeps rounding small
MOST_NUMBERS = 1 << 24  # in the sums and stacks of all parts
WIDEST_STEP = 8  # outputs


def _transposed(matrix: Tensor) -> Tensor:
    return matrix.new_empty(matrix.shape[::-1], dtype=wide_dtype(matrix)).copy_(matrix.T)


def _grid(x: Tensor, call: AxisCall, sums: int) -> tuple[int, int]:
    """Tiles of rows, and parts of the trees, each with that many sums for a row."""
    tiles = divide_up(call.rows, TILE_ROWS)
    to_fill = PROGRAMS_PER_MULTIPROCESSOR * launching.multiprocessors(x.device) // tiles
    fitting = MOST_NUMBERS // (tiles * TILE_ROWS * (sums + call.depth + 1))
    return tiles, max(1, min(call.trees, fitting, max(to_fill, divide_up(call.trees, LONGEST_SUM))))


def _sizes(call: AxisCall) -> tuple[int, ...]:
    """With no feature to read or no level to stack, no split is visited."""
    return call.rows, call.features, call.trees, call.splits if call.features and call.depth else 0, call.words


def _step(call: AxisCall) -> int:
    return min(triton.next_power_of_2(call.width), WIDEST_STEP)


def _follow(
    forest: AxisInputs, sums: Tensor | None, ends: Tensor | None, grid: tuple[int, int], call: AxisCall
) -> None:
    _, threshold, _, *others = forest
    sizes = (*_sizes(call), call.outputs, call.width, _step(call), TILE_ROWS)
    launch(kernels.axis_paths, grid, _transposed(forest.x), threshold, *others, sums, ends, *sizes)


class TritonAxisKernels:
    SUMMED_ROWS = 4096  # one thread adds up a leaf's rows

    def forward(self, forest: AxisInputs, out: Tensor, call: AxisCall) -> None:
        grid = _, parts = _grid(out, call, call.outputs)
        sums = forest.leaves.new_zeros(parts, call.outputs, call.rows)
        if forest.sharpness is None:
            _follow(forest, sums, None, grid, call)
        else:
            stacks = sums.new_empty(*grid, call.depth + 1, TILE_ROWS)
            sizes = (*_sizes(call), call.depth, call.outputs, call.width, _step(call), TILE_ROWS)
            launch(kernels.axis_output, grid, _transposed(forest.x), *forest[1:], stacks, sums, *sizes, num_warps=1)
        out.copy_(sums.sum(0).T)

    def backward(self, grad: Tensor, forest: AxisInputs, grads: Tensors, call: AxisCall) -> None:
        (dx, *of_parameters), x = grads, _transposed(forest.x)
        grid = tiles, parts = _grid(x, call, 0 if dx is None else call.features)
        dx_parts = None if dx is None else x.new_zeros(parts, *x.shape)
        by_tile = [None if total is None else total.new_empty(tiles, *total.shape) for total in of_parameters]
        stacks = x.new_empty(*grid, call.depth, TILE_ROWS), x.new_empty(*grid, call.depth, dtype=torch.int64)
        tensors = (*forest[1:], _transposed(grad), *stacks, dx_parts, *by_tile)
        sizes = (*_sizes(call), call.depth, call.outputs, call.width, TILE_ROWS)
        launch(kernels.axis_gradients, grid, x, *tensors, *sizes, num_warps=1)
        if dx is not None and dx_parts is not None:
            dx.copy_(dx_parts.sum(0).T)
        for total, terms in zip(of_parameters, by_tile):
            if terms is not None:
                torch.sum(terms, 0, out=total)

    def find_ends(self, forest: AxisInputs, ends: Tensor, call: AxisCall) -> None:
        _follow(forest, None, ends, _grid(ends, call, 0), call)

    def sum_by_leaf(self, ends: Tensor, terms: Tensor, leaves: Tensor) -> Tensor:
        count, width = leaves.shape
        order, offsets = MOVER.sort(ends, count)
        sums = torch.empty_like(leaves, dtype=torch.float64)  # so long a sum would lose digits in fp32
        MOVER.sum_groups(terms, order, offsets, sums, width)
        return sums
