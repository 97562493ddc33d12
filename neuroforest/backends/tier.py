"""A way to run `forest` on one block of rows, and a whole call made of such blocks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.arguments import FOREST_BY_ROW, ForestArgs, ForestGrads, ForestInputs, ForestNeeds
from neuroforest.backends.blocks import backward_in_blocks, forward_in_blocks
from neuroforest.backends.interface import Kept, Tensors
from neuroforest.backends.shapes import ForestCall, output_dtype, output_shape
from neuroforest.backends.tensors import cast


class Tier(ABC):
    block_rows: int

    @abstractmethod
    def forward_block(self, x: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor: ...

    @abstractmethod
    def backward_block(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, needs: ForestNeeds, kept: Sequence[Tensor]
    ) -> ForestGrads: ...

    def forward(self, inputs: ForestInputs, call: ForestCall, kept: Kept) -> Tensor:
        by_row, dtype = (inputs.x, inputs.tree_weights), output_dtype(inputs.x, call.autocast)
        kept = kept if call.rows <= self.block_rows else None
        out = forward_in_blocks(self.forward_block, by_row, self.block_rows, dtype, kept)
        return as_output(out, inputs.x, inputs.leaves, call)

    def backward(self, grad: Tensor, inputs: ForestInputs, needs: ForestNeeds, kept: Sequence[Tensor]) -> ForestGrads:
        by_row = grad, inputs.x, inputs.tree_weights
        grads = backward_in_blocks(self.backward_block, by_row, self.block_rows, FOREST_BY_ROW, needs, kept)
        return ForestArgs(*shaped_like(grads, inputs))


def as_output(out: Tensor, rows: Tensor, leaves: Tensor, call: ForestCall) -> Tensor:
    shape = output_shape(rows, leaves, call.per_tree)
    # Autograd forbids changing a Function's output in place if it is a view, so this must not look like one.
    return cast(out if out.shape == shape else out.view(shape).detach(), output_dtype(rows, call.autocast))


def shaped_like(grads: Tensors, inputs: Tensors) -> Tensors:
    return [
        grad if grad is None or like is None or grad.shape == like.shape else grad.view(like.shape)
        for grad, like in zip(grads, inputs)
    ]
