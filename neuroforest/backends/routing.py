"""The routing calls, as every back end reads them.

With B rows and G groups, and int64 for every index:

    partition(groups [B], count) -> [2B + G + 1]: order, position and offsets, end to end
    permute_rows(rows [B, ...], index [B], inverse [B]) -> rows[index], in any dtype
    allocate_batch(x [B, N, F], links [B, M]) -> [B, M, F]
    grouped_linear(rows [B, in], weight [G, out, in], bias [G, out] | None, offsets [G + 1], autocast) -> [B, out]

When `autocast` is None, grouped_linear's inputs and output share one dtype. Otherwise the inputs are any mix
of fp32, bf16 and fp16, and the products and the output take that dtype. Any size but G can be zero.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def empty_partition(groups: Tensor, count: int) -> Tensor:
    return groups.new_empty(2 * groups.shape[0] + count + 1)


def split_partition(packed: Tensor, count: int) -> Sequence[Tensor]:
    """Order, position and offsets."""
    rows = (packed.shape[0] - count - 1) // 2
    return packed.split_with_sizes([rows, rows, count + 1])


def empty_allocation(x: Tensor, links: Tensor) -> Tensor:
    return x.new_empty((*links.shape, x.shape[2]))


def flat_links(x: Tensor, links: Tensor) -> Tensor:
    """Each link as a row of x.flatten(0, 1). A link of -1 names the row past the last."""
    batch, slots = x.shape[:2]
    first = torch.arange(batch, device=links.device)[:, None] * slots
    return torch.where(links < 0, batch * slots, first + links).flatten()


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def as_operands(rows: Tensor, weight: Tensor, autocast: torch.dtype | None, kept: list[Tensor] | None) -> list[Tensor]:
    """Rows and weight in the dtype of the products. Converted copies are kept for backward."""
    if autocast is None:
        return [rows, weight]
    operands = [rows.to(autocast), weight.to(autocast)]
    if kept is not None:
        kept += operands
    return operands
