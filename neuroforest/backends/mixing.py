"""From one block of logits to outputs and back, with torch's products between two walks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from neuroforest.backends.arguments import LogitsArgs, LogitsGrads, LogitsNeeds
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import Call
from neuroforest.backends.tensors import cast

# Below this depth an average reach is well inside fp16's normal range.
FP16_DEPTH = 10


class Walk(Protocol):
    """From logits to the reach [B, H * T, L], times the tree weights, and back."""

    def reach(self, logits: Tensor, weights: Tensor | None, call: Call, dtype: torch.dtype) -> Tensor: ...

    def reach_backward(
        self, grad: Tensor, logits: Tensor, weights: Tensor | None, call: Call, needs: LogitsNeeds
    ) -> LogitsGrads:
        """The gradients of logits and tree weights."""


class Mixer(ABC):
    name: str
    per_row: int  # numbers in the largest temporary

    def __init__(self, leaves: Tensor, call: Call) -> None:
        self.leaves = leaves
        self.call = call

    def call_for(self, logits: Tensor) -> Call:
        return self.call._replace(rows=logits.shape[0])

    @abstractmethod
    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor: ...

    @abstractmethod
    def backward(
        self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: LogitsNeeds, kept: Sequence[Tensor]
    ) -> LogitsGrads: ...


class ProductMixer(Mixer):
    """Many outputs: a kernel writes the reach, and torch multiplies it by the leaves."""

    name = "mixed by torch"

    def __init__(self, walk: Walk, leaves: Tensor, call: Call, dtype: torch.dtype, weighted: bool) -> None:
        if dtype == torch.float16 and (weighted or call.depth > FP16_DEPTH):
            dtype = torch.float32
        super().__init__(cast(leaves, dtype).view(call.heads, -1, call.outputs), call)
        self.walk = walk
        self.per_row = call.heads * call.trees << call.depth

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.view(rows.shape[0], self.call.heads, -1).transpose(0, 1)

    def _reach(self, logits: Tensor, weights: Tensor | None) -> Tensor:
        return self._by_head(self.walk.reach(logits, weights, self.call_for(logits), self.leaves.dtype))

    def _mean(self, a: Tensor, b: Tensor) -> Tensor:
        # Dividing inside the product keeps an fp16 sum over trees from overflowing.
        out, share = a.new_empty(a.shape[0], a.shape[1], b.shape[2]), 1 / self.call.trees
        if self.call.heads > 1:
            return out.baddbmm_(a, b, beta=0, alpha=share)
        out[0].addmm_(a[0], b[0], beta=0, alpha=share)  # a batched product may copy a transposed operand
        return out

    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor:
        reach = self._reach(logits, weights)
        if kept is not None:
            kept.append(reach)
        return cast(self._mean(reach, self.leaves).transpose(0, 1).contiguous(), dtype)

    def backward(
        self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: LogitsNeeds, kept: Sequence[Tensor]
    ) -> LogitsGrads:
        grad = self._by_head(cast(grad, self.leaves.dtype))
        dleaves = self._mean((kept[0] if kept else self._reach(logits, weights)).mT, grad) if needs.leaves else None
        if not (needs.logits or needs.tree_weights):
            return LogitsArgs(logits=None, leaves=dleaves, tree_weights=None)
        dreach = self._mean(grad, self.leaves.mT).transpose(0, 1).contiguous()
        return self.walk.reach_backward(dreach, logits, weights, self.call_for(logits), needs)._replace(leaves=dleaves)
