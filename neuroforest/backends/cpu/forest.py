"""The forest ops on the CPU. One native kernel serves all four."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from neuroforest.backends.arguments import (
    ForestArgs,
    ForestGrads,
    ForestInputs,
    ForestNeeds,
    LogitsArgs,
    LogitsGrads,
    LogitsInputs,
    LogitsNeeds,
    ReachArgs,
)
from neuroforest.backends.cpu import forest_bfloat16, forest_kernel
from neuroforest.backends.cpu.forest_kernel import Splits
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import ForestCall, output_shape


def forest_forward(inputs: ForestInputs, call: ForestCall, kept: Kept) -> Tensor:
    if forest_bfloat16.suits(inputs, call):
        return forest_bfloat16.staged_tier(inputs, call).forward(inputs, call, kept)
    shape = output_shape(inputs.x, inputs.leaves, call.per_tree)
    return forest_kernel.forward(Splits.AFFINE, inputs, call, shape, kept)


def forest_backward(
    grad: Tensor, inputs: ForestInputs, call: ForestCall, needs: ForestNeeds, kept: Sequence[Tensor]
) -> ForestGrads:
    if forest_bfloat16.suits(inputs, call):
        return forest_bfloat16.staged_tier(inputs, call).backward(grad, inputs, needs, kept)
    return forest_kernel.backward(Splits.AFFINE, grad, inputs, call, needs, kept)


class LogitsOp(NamedTuple):
    splits: Splits

    @staticmethod
    def _as_forest(inputs: LogitsInputs) -> forest_kernel.Inputs:
        return ForestArgs(inputs.logits, None, None, inputs.leaves, inputs.tree_weights)

    def forward(self, inputs: LogitsInputs, call: ForestCall, kept: Kept) -> Tensor:
        shape = output_shape(inputs.logits, inputs.leaves, call.per_tree)
        return forest_kernel.forward(self.splits, self._as_forest(inputs), call, shape, kept)

    def backward(
        self, grad: Tensor, inputs: LogitsInputs, call: ForestCall, needs: LogitsNeeds, kept: Sequence[Tensor]
    ) -> LogitsGrads:
        wanted = ForestArgs(needs.logits, False, False, needs.leaves, needs.tree_weights)
        grads = forest_kernel.backward(self.splits, grad, self._as_forest(inputs), call, wanted, kept)
        return LogitsArgs(logits=grads.x, leaves=grads.leaves, tree_weights=grads.tree_weights)


FROM_LOGITS, OBLIVIOUS = LogitsOp(Splits.GIVEN), LogitsOp(Splits.OBLIVIOUS)


def leaf_reach_forward(inputs: ReachArgs[Tensor], call: ForestCall, kept: Kept) -> Tensor:
    return forest_kernel.reach(inputs.logits, call, kept)


def leaf_reach_backward(
    grad: Tensor, inputs: ReachArgs[Tensor], call: ForestCall, needs: object, kept: Sequence[Tensor]
) -> ReachArgs[Tensor]:
    return ReachArgs(logits=forest_kernel.reach_backward(grad, inputs.logits, call, kept))
