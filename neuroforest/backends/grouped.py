"""grouped_linear as every back end reads it, and the steps that back ends share.

    grouped_linear(rows [B, in], weight [G, out, in], bias [G, out] | None, offsets [G + 1], autocast) -> [B, out]

When `autocast` is None, the inputs and the output share one dtype. Otherwise the inputs are any mix of fp32,
bf16 and fp16, and the products and the output take that dtype. Any size but G can be zero.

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

from neuroforest.backends.shapes import divide_up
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

    def forward(
        self,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        offsets: Tensor,
        autocast: torch.dtype | None,
        kept: list[Tensor] | None,
    ) -> Tensor:
        if autocast is not None:
            rows, weight = rows.to(autocast), weight.to(autocast)
            if kept is not None:
                kept += [rows, weight]
        out = rows.new_empty((rows.shape[0], weight.shape[1]))
        if out.numel():
            self.multiply(rows, weight, bias, offsets, out, False)
        return out

    def backward(
        self,
        grad: Tensor,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        offsets: Tensor,
        autocast: torch.dtype | None,
        needs: Sequence[bool],
        kept: Sequence[Tensor],
    ) -> list[Tensor | None]:
        rows, weight = kept or (rows, weight)
        dtype = wide_dtype(grad) if self.wide_gradients else grad.dtype
        rows_grad = grad.new_empty(rows.shape) if needs[0] else None
        weight_grad = grad.new_empty(weight.shape, dtype=dtype) if needs[1] else None
        bias_grad = grad.new_empty(weight.shape[:2], dtype=dtype) if needs[2] else None
        if rows_grad is not None and rows_grad.numel():
            self.multiply(grad, weight.to(grad.dtype), None, offsets, rows_grad, True)
        to_fill = [found if found is not None and found.numel() else None for found in (weight_grad, bias_grad)]
        if to_fill[0] is not None or to_fill[1] is not None:
            self.sum_products(grad, rows.to(grad.dtype), offsets, *to_fill)
        return [rows_grad, weight_grad, bias_grad, None]
