"""Hard trees with no gradient: a kernel follows one path per row and tree, and torch gathers the leaves."""

from collections.abc import Callable

import torch
from torch import Tensor

from neuroforest.backends.blocks import forward_in_blocks, rows_per_block
from neuroforest.backends.gpu.protocol import Call
from neuroforest.backends.tensors import allows_tf32, widened
from neuroforest.backends.trace import note_tier

Follow = Callable[[Tensor, Tensor, Tensor, Call], None]

# Costs for one row and tree, in instructions that a warp issues. The kernels' are counted in CUDA's machine code, and
# torch's are estimates.
PATH_COST = 55  # starting a path, and finding its leaf again in torch
TURN_COST = 15
LONE_PRODUCT_COST = 0.15  # one feature of one node on the path
LONE_OUTPUT_COST = 0.6
FUSED_NODE_COST = 0.45
STAGED_NODE_COST = 1.5
# The multiply-adds of a matrix product that take as long as one instruction.
TENSOR_RATE = 512
PLAIN_RATE = 32
FP32_PRODUCTS = 6  # on tensor cores, for each that is wanted


def dense_cost(features: int, call: Call, dtype: torch.dtype, fused: bool) -> float:
    """Of all the nodes in the fused or the staged tier, which share each node's weights among many rows."""
    rate: float = TENSOR_RATE
    if dtype.itemsize > 2:
        rate = TENSOR_RATE / FP32_PRODUCTS if fused or allows_tf32(dtype) else PLAIN_RATE
    node = (FUSED_NODE_COST if fused else STAGED_NODE_COST) + (features + call.outputs) / rate
    return node * (1 << call.depth)


def one_path_is_cheaper(features: int, call: Call, dtype: torch.dtype, fused: bool) -> bool:
    path = PATH_COST + call.depth * (TURN_COST + features * LONE_PRODUCT_COST) + call.outputs * LONE_OUTPUT_COST
    return path < dense_cost(features, call, dtype, fused)


def one_path(follow: Follow, rows: Tensor, leaves: Tensor, tree_weights: Tensor | None, call: Call) -> Tensor:
    """`follow(rows, ends, shares, call)` is one of the follow kernels. The result is wide."""
    note_tier("one path")
    table = widened(leaves).flatten(0, -2)

    def step(block: Tensor, weights: Tensor | None) -> Tensor:
        ends = block.new_empty(len(block) * call.heads, call.trees, dtype=torch.int64)
        shares = torch.empty_like(ends, dtype=table.dtype)
        follow(block, ends, shares, call._replace(rows=len(block)))
        if weights is not None:
            shares *= weights.view_as(shares)
        sums = torch.nn.functional.embedding_bag(ends, table.detach(), mode="sum", per_sample_weights=shares)
        return sums.view(len(block), -1)

    return forward_in_blocks(step, (rows, tree_weights), rows_per_block(call.heads * call.trees, 0))
