"""The staged tier of `forest`: torch multiplies out one block of logits, and a mixer takes it from there."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.affine import AffineSplits, needs_logits
from neuroforest.backends.arguments import ForestGrads, ForestInputs, ForestNeeds, LogitsArgs
from neuroforest.backends.blocks import rows_per_block
from neuroforest.backends.interface import Kept
from neuroforest.backends.mixing import Mixer
from neuroforest.backends.tier import Tier
from neuroforest.backends.trace import note_tier


class StagedTier(Tier):
    def __init__(self, inputs: ForestInputs, mixer: Mixer, dtype: torch.dtype) -> None:
        self.splits = AffineSplits(inputs.weight, inputs.bias, dtype)
        self.mixer = mixer
        note_tier(f"staged, {mixer.name}")
        per_row = mixer.call.heads * mixer.call.trees << mixer.call.depth
        self.block_rows = rows_per_block(per_row, inputs.weight.numel() + inputs.leaves.numel())

    def forward_block(self, x: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor:
        logits = self.splits.logits(x)
        if kept is not None:
            kept.append(logits)
        return self.mixer.forward(logits, weights, dtype, kept)

    def backward_block(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, needs: ForestNeeds, kept: Sequence[Tensor]
    ) -> ForestGrads:
        logits, *kept_by_mixer = kept or [self.splits.logits(x)]
        wanted = LogitsArgs(logits=needs_logits(needs), leaves=needs.leaves, tree_weights=needs.tree_weights)
        mixed = self.mixer.backward(grad, logits, weights, wanted, kept_by_mixer)
        grads = self.splits.backward(mixed.logits, x, needs)
        return grads._replace(leaves=mixed.leaves, tree_weights=mixed.tree_weights)
