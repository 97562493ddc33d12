"""The steps that back ends share in grouped_linear. Under autocast, its products and output take that dtype.

A GPU cannot size its grid by the groups, since only the device knows them. So each group is cut into *pieces* of
`span` rows, and the grid has a *slot* for every piece that could exist: G for the groups' first pieces, then one
for each window of `span` rows after the first. A later piece follows `span` rows of its own group, so no two
begin in the same window.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest.backends.arguments import GroupedArgs, GroupedGrads, GroupedInputs, GroupedNeeds
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import GroupedCall, divide_up
from neuroforest.backends.tensors import wide_dtype

WANTED_BLOCKS = 256  # about two for each multiprocessor of a large GPU
SPAN_MULTIPLE = 64
SHORTEST_SPAN = 256


def later_pieces(rows: int, span: int) -> int:
    return max(rows - 1, 0) // span


class LaterSums(NamedTuple):
    """Room for the parameter gradients of later pieces, which are then added to the first piece's in order."""

    span: int
    sums: Tensor  # [later pieces, the elements of one group's wanted gradients]
    owners: Tensor  # [later pieces]: each one's group, or -1


def later_sums(rows: int, tiles: int, grads: Sequence[Tensor | None]) -> LaterSums:
    """Pieces just short enough to fill a GPU when all rows are in one group, whose gradients have `tiles` tiles."""
    wanted = [grad for grad in grads if grad is not None]
    span = max(SHORTEST_SPAN, divide_up(rows, max(1, WANTED_BLOCKS // tiles) * SPAN_MULTIPLE) * SPAN_MULTIPLE)
    count, size = later_pieces(rows, span), sum(grad.numel() for grad in wanted) // len(wanted[0])
    return LaterSums(span, wanted[0].new_empty((count, size)), wanted[0].new_empty(count, dtype=torch.int64))


@dataclass(frozen=True)
class GroupedProducts:
    """The op, made from a back end's two kernels. Their outputs are never empty.

    multiply(rows, weight, bias, offsets, out, backward) sets out to rows @ weight[g].T + bias[g], or in
        backward to rows @ weight[g].
    sum_products(grad, rows, offsets, weight_grad, bias_grad) fills those of the gradients that are not None.
    """

    multiply: Callable[[Tensor, Tensor, Tensor | None, Tensor, Tensor, bool], None]
    sum_products: Callable[[Tensor, Tensor, Tensor, Tensor | None, Tensor | None], None]
    wide_gradients: bool = True  # whether sum_products writes 16-bit parameters' gradients as fp32

    def forward(self, inputs: GroupedInputs, call: GroupedCall, kept: Kept) -> Tensor:
        rows, weight, bias, offsets = inputs
        if call.autocast is not None:
            rows, weight = rows.to(call.autocast), weight.to(call.autocast)
            if kept is not None:
                kept += [rows, weight]
        out = rows.new_empty((call.rows, call.outputs))
        if out.numel():
            self.multiply(rows, weight, bias, offsets, out, False)
        return out

    def backward(
        self, grad: Tensor, inputs: GroupedInputs, call: GroupedCall, needs: GroupedNeeds, kept: Sequence[Tensor]
    ) -> GroupedGrads:
        (rows, weight), offsets = kept or (inputs.rows, inputs.weight), inputs.offsets
        dtype = wide_dtype(grad) if self.wide_gradients else grad.dtype
        rows_grad = grad.new_empty(rows.shape) if needs.rows else None
        weight_grad = grad.new_empty(weight.shape, dtype=dtype) if needs.weight else None
        bias_grad = grad.new_empty((call.groups, call.outputs), dtype=dtype) if needs.bias else None
        if rows_grad is not None and rows_grad.numel():
            self.multiply(grad, weight.to(grad.dtype), None, offsets, rows_grad, True)
        to_fill = [found if found is not None and found.numel() else None for found in (weight_grad, bias_grad)]
        if any(found is not None for found in to_fill):
            self.sum_products(grad, rows.to(grad.dtype), offsets, *to_fill)
        return GroupedArgs(rows=rows_grad, weight=weight_grad, bias=bias_grad, offsets=None)
