"""Sparsemax and 1.5-entmax from torch's own kernels: Triton has none for them. See `EntmaxPasses` for the call."""

import torch
from torch import Tensor

from neuroforest.backends.entmax import EntmaxPasses
from neuroforest.backends.reference.entmax import excess_of
from neuroforest.backends.trace import note_tier


def _kernel(
    scores: Tensor, grad: Tensor | None, out: Tensor, solution: Tensor | None, solved: bool, *sizes: int
) -> None:
    note_tier("composed")
    power = sizes[-1]
    excess = excess_of(scores, power)
    if grad is None:
        out.copy_(excess**power)
        return
    slope, outside = excess.ceil().clamp(max=1) if power == 1 else excess, excess == 0
    mean = torch.where(outside, 0, slope * grad).sum(1, keepdim=True) / slope.sum(1, keepdim=True)
    out.copy_(torch.where(outside, 0, slope * (grad - mean)))


ENTMAX = EntmaxPasses(_kernel)
