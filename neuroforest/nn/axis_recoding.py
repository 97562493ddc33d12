"""Values of x that stand for others in an imported model: a marker for gaps, or a category's name for its number."""

import torch
from torch import Tensor


def recoding_tables(recoding: Tensor, in_features: int) -> tuple[Tensor, Tensor]:
    """Check rows of (column, low, high, value), and group them: the K columns, and [3, K, ranges] of the rest."""
    if recoding.dim() != 2 or recoding.shape[1] != 4:
        raise ValueError(f"recoding must have shape [ranges, 4], got {list(recoding.shape)}")
    column, low, high, _ = recoding.T
    in_order = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & (low[1:] > high[:-1]))
    if not (
        ((column >= 0) & (column < in_features) & (column == column.floor()) & (low <= high)).all() and in_order.all()
    ):
        raise ValueError("recoding must hold ranges of x's columns that are in order and do not overlap")
    columns, group, counts = column.long().unique(return_inverse=True, return_counts=True)
    # No value lies in the padding, which runs from NaN to infinity.
    ranges = recoding.new_full((3, len(columns), max(counts.tolist(), default=0)), torch.nan)
    ranges[1] = torch.inf
    ranges[:, group, torch.arange(len(recoding)) - (counts.cumsum(0) - counts)[group]] = recoding.T[1:]
    return columns, ranges


def recoded(x: Tensor, columns: Tensor, ranges: Tensor) -> Tensor:
    """x, with each value that lies in one of its column's ranges replaced."""
    if not len(columns):
        return x
    given = x.index_select(-1, columns)
    exact = given.detach().double()
    low, high, value = ranges.flatten(1).unbind()
    count = ranges.shape[-1]
    if count > 1:
        # A binary search for the first range that ends at or above x, in ops that every exporter knows.
        first = torch.arange(len(columns), device=x.device) * count
        place, last = first.expand(given.shape), first + count - 1
        for bit in reversed(range(int(count - 1).bit_length())):
            ahead = (place + (1 << bit)).minimum(last)
            place = ahead.where(high[(ahead - 1).maximum(first)] < exact, place)
        low, high, value = low[place], high[place], value[place]
    replaced = value.to(x.dtype).where((low <= exact) & (exact <= high), given)
    return x.scatter(-1, columns.expand(given.shape), replaced)
