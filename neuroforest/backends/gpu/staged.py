"""The staged tier of `forest`: torch multiplies out one block of logits, and a mixer takes it from there."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.affine import AffineSplits
from neuroforest.backends.blocks import Tensors, rows_per_block
from neuroforest.backends.gpu.mixing import choose_mixer
from neuroforest.backends.gpu.protocol import Call, Kernels, Products


class StagedTier:
    def __init__(
        self, kernels: Kernels, weight: Tensor, bias: Tensor | None, leaves: Tensor, call: Call, products: Products
    ) -> None:
        self.splits = AffineSplits(weight, bias, products.dtype)
        self.mixer = choose_mixer(kernels, leaves, call, *products, oblivious=False)
        self.block_rows = rows_per_block(call.heads * call.trees << call.depth, weight.numel() + leaves.numel())

    def forward(self, x: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: list[Tensor] | None) -> Tensor:
        logits = self.splits.logits(x)
        if kept is not None:
            kept.append(logits)
        return self.mixer.forward(logits, weights, dtype)

    def backward(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, needs: Sequence[bool], kept: Sequence[Tensor]
    ) -> Tensors:
        logits = kept[0] if kept else self.splits.logits(x)
        dlogits, dweights, dleaves = self.mixer.backward(grad, logits, weights, (any(needs[:3]), needs[4], needs[3]))
        dx, dweight, dbias = self.splits.backward(dlogits, x, needs)
        return dx, dweights, dweight, dbias, dleaves
