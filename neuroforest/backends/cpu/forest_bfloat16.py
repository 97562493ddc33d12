"""Wide forests in bf16, on processors with bf16 instructions.

Our kernels multiply in fp32. Where the products are nearly all of the work, torch's bf16 products with our
`leaf_reach` between them are faster.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from neuroforest._torch import cpu_has_bfloat16_products
from neuroforest.backends.arguments import ForestInputs, LogitsArgs, LogitsGrads, LogitsNeeds
from neuroforest.backends.blocks import forward_in_blocks
from neuroforest.backends.cpu import forest_kernel
from neuroforest.backends.gates import HARD_GATES
from neuroforest.backends.mixing import ProductMixer
from neuroforest.backends.shapes import Call, ForestCall, reach_call
from neuroforest.backends.staged import StagedTier
from neuroforest.backends.tensors import cast

FEWEST_COLUMNS = 512  # features and outputs together
FEWEST_ROWS = 64
WALKED_AT_ONCE = 1 << 18  # logits: their fp32 copies then stay in cache


def suits(inputs: ForestInputs, call: ForestCall) -> bool:
    return (
        call.rows >= FEWEST_ROWS
        and call.features + call.outputs >= FEWEST_COLUMNS
        and (call.autocast or inputs.x.dtype) == torch.bfloat16
        and inputs.leaves.dim() == 3
        and inputs.tree_weights is None
        and not call.per_tree
        and call.gate not in HARD_GATES
        and cpu_has_bfloat16_products()
    )


def staged_tier(inputs: ForestInputs, call: ForestCall) -> StagedTier:
    mixer = ProductMixer(Bfloat16Walk(), inputs.leaves, call.as_means(), torch.bfloat16, weighted=False)
    return StagedTier(inputs, mixer, torch.bfloat16)


class Bfloat16Walk:
    """For one head with no tree weights."""

    def reach(self, logits: Tensor, weights: Tensor | None, call: Call, dtype: torch.dtype) -> Tensor:
        return _in_pieces(lambda z: forest_kernel.reach(z, reach_call(z, call.gate, None), None), call, logits)

    def reach_backward(
        self, grad: Tensor, logits: Tensor, weights: Tensor | None, call: Call, needs: LogitsNeeds
    ) -> LogitsGrads:
        def walk(dreach: Tensor, z: Tensor) -> Tensor:
            return forest_kernel.reach_backward(dreach, z, reach_call(z, call.gate, None), ())

        return LogitsArgs(logits=_in_pieces(walk, call, grad, logits), leaves=None, tree_weights=None)


def _in_pieces(walk: Callable[..., Tensor], call: Call, *by_row: Tensor) -> Tensor:
    rows = max(1, WALKED_AT_ONCE // ((call.trees << call.depth) * FEWEST_ROWS)) * FEWEST_ROWS
    return forward_in_blocks(lambda *piece: cast(walk(*piece), torch.bfloat16), by_row, rows)
