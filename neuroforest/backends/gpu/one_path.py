"""Hard trees with no gradient: a kernel follows one path per row and tree, and torch gathers the leaves."""

from collections.abc import Callable

import torch
from torch import Tensor

from neuroforest.backends.blocks import forward_in_blocks, rows_per_block
from neuroforest.backends.gpu.protocol import Call
from neuroforest.backends.tensors import cast, wide_dtype
from neuroforest.backends.trace import note_tier

Follow = Callable[[Tensor, Tensor, Tensor, Call], None]


def one_path(follow: Follow, rows: Tensor, leaves: Tensor, tree_weights: Tensor | None, call: Call) -> Tensor:
    """`follow(rows, ends, shares, call)` is one of the follow kernels. The result is wide."""
    note_tier("one path")
    table = cast(leaves, wide_dtype(leaves)).flatten(0, -2)

    def step(block: Tensor, weights: Tensor | None) -> Tensor:
        ends = block.new_empty(len(block) * call.heads, call.trees, dtype=torch.int64)
        shares = torch.empty_like(ends, dtype=table.dtype)
        follow(block, ends, shares, call._replace(rows=len(block)))
        if weights is not None:
            shares *= weights.view_as(shares)
        sums = torch.nn.functional.embedding_bag(ends, table.detach(), mode="sum", per_sample_weights=shares)
        return sums.view(len(block), -1)

    return forward_in_blocks(step, (rows, tree_weights), rows_per_block(call.heads * call.trees, 0))
