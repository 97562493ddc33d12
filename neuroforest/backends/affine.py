"""Affine splits as torch's own matrix products."""

from collections.abc import Sequence

import torch
from torch import Tensor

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

    def backward(self, dlogits: Tensor | None, x: Tensor, needs: Sequence[bool]) -> list[Tensor | None]:
        """The gradients of x, weight and bias."""
        if dlogits is None:
            return [None, None, None]
        flat = dlogits.flatten(1)
        return [
            flat @ self.weight if needs[0] else None,
            (flat.T @ cast(x, flat.dtype)).view(self.shape) if needs[1] else None,
            dlogits.sum(0) if needs[2] else None,
        ]
