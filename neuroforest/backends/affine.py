"""Affine splits as torch's own matrix products."""

import torch
from torch import Tensor

from neuroforest.backends.arguments import ForestArgs, ForestGrads, ForestNeeds
from neuroforest.backends.tensors import cast


class AffineSplits:
    """weight [..., nodes, F] and bias [..., nodes], converted once to the dtype of the products."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.shape = weight.shape
        self.weight = cast(weight, dtype).flatten(0, -2)
        self.bias = None if bias is None else cast(bias, dtype).flatten()

    def logits(self, x: Tensor) -> Tensor:
        flat = torch.nn.functional.linear(cast(x, self.weight.dtype), self.weight, self.bias)
        return flat.view(x.shape[0], *self.shape[:-1])

    def backward(self, dlogits: Tensor | None, x: Tensor, needs: ForestNeeds) -> ForestGrads:
        """The gradients of x, weight and bias."""
        if dlogits is None:
            return ForestArgs(None, None, None, None, None)
        flat = dlogits.flatten(1)
        return ForestArgs(
            x=flat @ self.weight if needs.x else None,
            weight=(flat.T @ cast(x, flat.dtype)).view(self.shape) if needs.weight else None,
            bias=dlogits.sum(0) if needs.bias else None,
            leaves=None,
            tree_weights=None,
        )


def needs_logits(needs: ForestNeeds) -> bool:
    return needs.x or needs.weight or needs.bias
