"""Wide forests in bf16, on processors with bf16 instructions.

Our kernels multiply in fp32. Where the products are nearly all of the work, torch's bf16 products with our
`leaf_reach` between them are faster.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from neuroforest.backends.affine import AffineSplits
from neuroforest.backends.blocks import Tensors, backward_in_blocks, forward_in_blocks, rows_per_block
from neuroforest.backends.gates import HARD_GATES
from neuroforest.backends.tensors import cast

FEWEST_COLUMNS = 512  # features and outputs together
FEWEST_ROWS = 64
WALKED_AT_ONCE = 1 << 18  # logits: their fp32 copies then stay in cache


def suits(
    x: Tensor, leaves: Tensor, tree_weights: Tensor | None, gate: int, per_tree: bool, dtype: torch.dtype
) -> bool:
    return (
        dtype == torch.bfloat16
        and x.shape[0] >= FEWEST_ROWS
        and x.shape[1] + leaves.shape[-1] >= FEWEST_COLUMNS
        and leaves.dim() == 3
        and tree_weights is None
        and not per_tree
        and gate not in HARD_GATES
        and torch.cpu._is_avx512_bf16_supported()
    )


class Bfloat16Forest:
    """`reach(logits)` and `reach_backward(grad, logits)` are the two directions of `leaf_reach`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        leaves: Tensor,
        reach: Callable[[Tensor], Tensor],
        reach_backward: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self.splits = AffineSplits(weight, bias, torch.bfloat16)
        self.shape = leaves.shape
        self.leaves = cast(leaves, torch.bfloat16).flatten(0, 1)
        self.reach, self.reach_backward = reach, reach_backward
        self.block_rows = rows_per_block(len(self.leaves), weight.numel() + leaves.numel())

    def forward(self, x: Tensor, kept: list[Tensor] | None) -> Tensor:
        return forward_in_blocks(self._forward_block, [x], self.block_rows, kept if len(x) <= self.block_rows else None)

    def backward(self, grad: Tensor, x: Tensor, needs: Sequence[bool], kept: Sequence[Tensor]) -> list[Tensor | None]:
        dx, dweights, *parameters = backward_in_blocks(self._backward_block, [grad, x], self.block_rows, needs, kept)
        return [dx, *parameters, dweights]

    def _logits_and_reach(self, x: Tensor) -> list[Tensor]:
        logits = self.splits.logits(x)
        return [logits, self._walk(self.reach, logits).flatten(1)]

    def _walk(self, direction: Callable[..., Tensor], *by_row: Tensor) -> Tensor:
        rows = max(1, WALKED_AT_ONCE // (len(self.leaves) * FEWEST_ROWS)) * FEWEST_ROWS
        return forward_in_blocks(lambda *block: cast(direction(*block), torch.bfloat16), by_row, rows)

    def _mean(self, a: Tensor, b: Tensor) -> Tensor:
        return a.new_empty(len(a), b.shape[1]).addmm_(a, b, beta=0, alpha=1 / self.shape[0])

    def _forward_block(self, x: Tensor, kept: list[Tensor] | None) -> Tensor:
        logits, reach = self._logits_and_reach(x)
        if kept is not None:
            kept += [logits, reach]
        return self._mean(reach, self.leaves)

    def _backward_block(self, grad: Tensor, x: Tensor, needs: Sequence[bool], kept: Sequence[Tensor]) -> Tensors:
        logits, reach = kept or self._logits_and_reach(x)
        grad = cast(grad, torch.bfloat16)
        dlogits = None
        if any(needs[:3]):
            dlogits = self._walk(self.reach_backward, self._mean(grad, self.leaves.T), logits)
        dx, dweight, dbias = self.splits.backward(dlogits, x, needs)
        return dx, None, dweight, dbias, self._mean(reach.T, grad).view(self.shape) if needs[3] else None
