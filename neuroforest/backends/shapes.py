"""The sizes of a forest call, as every back end reads them.

With B rows, H heads, T trees, L leaves and C outputs, and H left out where a call has no head axis:

    forest(x [B, F], weight [H, T, L-1, F], bias [H, T, L-1] | None, leaves [H, T, L, C],
           tree_weights [B, H, T] | None, gate, per_tree, autocast)
    forest_from_logits(logits [B, T, L-1], leaves [T, L, C], tree_weights [B, T] | None, gate, per_tree, autocast)
    oblivious_forest(logits [B, T, depth], leaves [T, L, C], tree_weights [B, T] | None, gate, per_tree, autocast)
    leaf_reach(logits [B, T, L-1], gate, autocast) -> [B, T, L]

The first three give [B, H, C], or [B, H, T, C] with `per_tree`. When `autocast` is None, the inputs and the
output share one dtype. Otherwise it is the precision that products may drop to, the inputs are any mix of
fp32, bf16 and fp16, and the output is fp32. Only B and F can be zero.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class ForestSizes(NamedTuple):
    rows: int
    heads: int
    trees: int
    depth: int
    outputs: int


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def forest_sizes(rows: Tensor, leaves: Tensor) -> ForestSizes:
    *heads, trees, count, outputs = leaves.shape
    return ForestSizes(rows.shape[0], heads[0] if heads else 1, trees, count.bit_length() - 1, outputs)


def output_dtype(first: Tensor, autocast: torch.dtype | None) -> torch.dtype:
    return first.dtype if autocast is None else torch.float32


def output_shape(rows: Tensor, leaves: Tensor, per_tree: bool) -> tuple[int, ...]:
    shape = leaves.shape
    return (rows.shape[0], *shape[: -2 if per_tree else -3], shape[-1])


def empty_output(rows: Tensor, leaves: Tensor, per_tree: bool, autocast: torch.dtype | None) -> Tensor:
    return rows.new_empty(output_shape(rows, leaves, per_tree), dtype=output_dtype(rows, autocast))


def empty_reach(logits: Tensor, autocast: torch.dtype | None) -> Tensor:
    return logits.new_empty((*logits.shape[:-1], logits.shape[-1] + 1), dtype=output_dtype(logits, autocast))
