"""`axis_forest` on a GPU, in blocks of rows, over the kernels that CUDA and Triton each supply."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from neuroforest.backends.arguments import AXIS_BY_ROW, AxisArgs, AxisInputs, AxisNeeds
from neuroforest.backends.blocks import backward_in_blocks, forward_in_blocks, rows_per_block
from neuroforest.backends.gpu.path_tier import PATH_NUMBERS
from neuroforest.backends.interface import Kept, Tensors
from neuroforest.backends.shapes import AxisCall, output_dtype
from neuroforest.backends.tensors import cast, empty_if, wide_dtype
from neuroforest.backends.trace import note_tier

# The kernels take about this many rows at a time, and each such tile has its own sums of the parameters' gradients.
TILE_ROWS = 128
# Backward's sums may take as much memory as this many blocks, or large trees would get too few tiles to fill a GPU.
SUM_BLOCKS = 4


class AxisKernels(Protocol):
    """There is at least one row, and the parameters are wide. Trees are hard where the sharpness is None.

    Whatever the tables hold, a kernel ends and stays within its tensors. Results repeat bit for bit.
    """

    # The most rows that `sum_by_leaf` should get.
    SUMMED_ROWS: int

    def forward(self, forest: AxisInputs, out: Tensor, call: AxisCall) -> None: ...

    def backward(self, grad: Tensor, forest: AxisInputs, grads: Tensors, call: AxisCall) -> None:
        """Of soft trees. Fill those that are given: the gradients of x, threshold, sharpness and leaves."""

    def find_ends(self, forest: AxisInputs, ends: Tensor, call: AxisCall) -> None:
        """Fill int64 [B, T] with the leaf that each row reaches in each hard tree, among those of all trees."""

    def sum_by_leaf(self, ends: Tensor, terms: Tensor, leaves: Tensor) -> Tensor:
        """From `terms` [B, T * W], in the shape of `leaves` and at least its precision."""


def _widened(inputs: AxisInputs) -> AxisInputs:
    wide = wide_dtype(inputs.x)
    return inputs._replace(
        threshold=cast(inputs.threshold, wide), sharpness=cast(inputs.sharpness, wide), leaves=cast(inputs.leaves, wide)
    )


def _block_rows(call: AxisCall, sums_per_row: int = 0) -> int:
    """The kernels copy x and the output or its gradient, and may have no room for a stack in shared memory."""
    per_row = call.features + call.outputs + call.depth + sums_per_row // SUM_BLOCKS
    return max(1, rows_per_block(per_row, call.splits * call.width) // TILE_ROWS) * TILE_ROWS


class AxisOp:
    def __init__(self, kernels: AxisKernels) -> None:
        self.kernels = kernels

    def forward(self, inputs: AxisInputs, call: AxisCall, kept: Kept) -> Tensor:
        forest, dtype = _widened(inputs), output_dtype(inputs.x, call.autocast)
        note_tier("one path" if forest.sharpness is None else "every split")

        def step(x: Tensor) -> Tensor:
            out = x.new_empty(len(x), call.outputs, dtype=dtype)
            if call.rows:
                self.kernels.forward(forest._replace(x=x), out, call._replace(rows=len(x)))
            return out

        return forward_in_blocks(step, [inputs.x], _block_rows(call))

    def backward(
        self, grad: Tensor, inputs: AxisInputs, call: AxisCall, needs: AxisNeeds, kept: Sequence[Tensor]
    ) -> Tensors:
        forest = _widened(inputs)
        if call.rows and call.splits and forest.sharpness is not None:
            return self._soft_gradients(grad, forest, call, needs)
        dleaves = self._leaf_gradient(grad, forest, call) if call.rows and needs.leaves else None
        found = AxisArgs(None, None, None, dleaves, None, None, None)
        return [
            torch.zeros_like(like) if need and like is not None and gradient is None else gradient
            for gradient, like, need in zip(found, inputs, needs)
        ]

    def _soft_gradients(self, grad: Tensor, forest: AxisInputs, call: AxisCall, needs: AxisNeeds) -> Tensors:
        note_tier("every split")

        def step(grad: Tensor, x: Tensor) -> Tensors:
            block = forest._replace(x=x)
            grads = list(map(empty_if, needs, block))
            self.kernels.backward(grad, block, grads[:4], call._replace(rows=len(x)))
            return grads

        sums = call.splits * (needs.threshold + needs.sharpness) + forest.leaves.numel() * needs.leaves
        return backward_in_blocks(step, (grad, forest.x), _block_rows(call, sums // TILE_ROWS), AXIS_BY_ROW)

    def _leaf_gradient(self, grad: Tensor, forest: AxisInputs, call: AxisCall) -> Tensor | None:
        """Of hard trees."""
        note_tier("sorted by leaf")
        first = forest.spans[:, 2:].clamp(0, call.outputs - call.width)
        columns = (first + torch.arange(call.width, device=grad.device)).flatten()

        def step(grad: Tensor, x: Tensor) -> Tensors:
            ends = x.new_empty(len(x), call.trees, dtype=torch.int64)
            self.kernels.find_ends(forest._replace(x=x), ends, call._replace(rows=len(x)))
            return [self.kernels.sum_by_leaf(ends, grad.index_select(1, columns), forest.leaves)]

        size = min(_block_rows(call, call.trees * (PATH_NUMBERS + call.width)), self.kernels.SUMMED_ROWS)
        return backward_in_blocks(step, (grad, forest.x), size, [False])[0]
