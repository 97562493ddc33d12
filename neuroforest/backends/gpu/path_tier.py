"""Training hard trees along the rows' paths, which visits D (D + 1) / 2 nodes of each tree in place of 2^D - 1."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.arguments import ForestArgs, ForestGrads, ForestInputs, ForestNeeds
from neuroforest.backends.blocks import rows_per_block
from neuroforest.backends.gpu.one_path import LONE_PRODUCT_COST, TURN_COST, dense_cost, one_path
from neuroforest.backends.gpu.protocol import Forest, FusedGrads, Kernels
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import Call, ForestCall
from neuroforest.backends.tensors import cast, empty_if
from neuroforest.backends.tier import Tier, as_output
from neuroforest.backends.trace import note_tier

# Costs of a step for one row and tree, as in one_path.py. The rule is cautious, since it rests on counts and not on
# timings. A dense tier is charged only for issuing its instructions, which the fused sweep's prototype exceeded 1.3 to
# 2 times on an H100. A node on a path is charged for those or for fetching its weights from the L2 cache, whichever is
# more, although neighbouring rows share many. And paths must still win by a margin.
# Rows and trees play no part, so that the check at first use, which shrinks both, takes the same way as the call.
DENSE_PASSES = 4  # a fused step has three sweeps, and the two of backward are longer than forward's
BYTES_PER_INSTRUCTION = 3  # about 2.8 TB/s on an H100
SORT_COST = 300  # with starting the path in each direction
LEVEL_COST = 100  # starting a node's gradient, and adding it to the node's sums
LEVEL_OUTPUT_COST = 1.5
MARGIN = 1.25

# Memory for one path, in fp32 numbers: its leaf and its places in the sort, and a share of the sums of its window.
PATH_NUMBERS = 12
SHORTEST_WINDOW = 32  # kShortestWindow in csrc/cuda/node_sums.h


def paths_are_cheaper(features: int, call: Call, dtype: torch.dtype, fused: bool) -> bool:
    node = max(TURN_COST + features * LONE_PRODUCT_COST, features * dtype.itemsize / BYTES_PER_INSTRUCTION)
    # Each direction follows the path, and the gradients of x and of the weights each go along it again.
    nodes = call.depth * (call.depth + 1) // 2 + 4 * call.depth
    step = SORT_COST + nodes * node + (call.depth + 1) * (LEVEL_COST + call.outputs * LEVEL_OUTPUT_COST)
    return MARGIN * step < DENSE_PASSES * dense_cost(features, call, dtype, fused)


class PathTier(Tier):
    def __init__(self, kernels: Kernels, inputs: ForestInputs, call: Call, dtype: torch.dtype) -> None:
        self.kernels, self.inputs, self.call = kernels, inputs, call
        self.weight, self.bias = cast(inputs.weight, dtype), cast(inputs.bias, dtype)
        sums = call.depth * (self.weight.shape[-1] + 1) + call.outputs
        per_row = call.heads * call.trees * (PATH_NUMBERS + call.depth + sums // SHORTEST_WINDOW) + inputs.x.shape[1]
        # Each block writes the gradient of every node, and so may as well take as much memory.
        self.block_rows = max(rows_per_block(per_row, 0), self.weight.numel() // per_row)

    def _follow(self, x: Tensor, ends: Tensor, shares: Tensor, call: Call) -> None:
        self.kernels.follow_splits(cast(x, self.weight.dtype), self.weight, self.bias, ends, shares, call)

    def forward(self, inputs: ForestInputs, call: ForestCall, kept: Kept) -> Tensor:
        """`one_path` has blocks of its own, which are larger."""
        out = self.forward_block(inputs.x, inputs.tree_weights, inputs.x.dtype, kept)
        return as_output(out, inputs.x, inputs.leaves, call)

    def forward_block(self, x: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor:
        return one_path(self._follow, x, self.inputs.leaves, weights, self.call)

    def backward_block(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, needs: ForestNeeds, kept: Sequence[Tensor]
    ) -> ForestGrads:
        assert self.kernels.path_backward is not None
        note_tier("along paths")
        grads = FusedGrads(*map(empty_if, needs, self.inputs._replace(x=x, tree_weights=weights)))
        forest = Forest(cast(x, self.weight.dtype), self.weight, self.bias, self.inputs.leaves, weights)
        self.kernels.path_backward(grad, forest, grads, self.call._replace(rows=len(x)))
        return ForestArgs(*grads)
