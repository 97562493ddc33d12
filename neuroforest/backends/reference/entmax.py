"""Sparsemax (Martins and Astudillo) and 1.5-entmax (Peters, Niculae and Martins), along axis 1 of three."""

import torch
from torch import Tensor

from neuroforest.backends.shapes import Autocast, output_dtype
from neuroforest.backends.tensors import widened


def _edge(z: Tensor, power: int) -> Tensor:
    """The support's lowest entry: the last above which the others, measured from there, lack the whole mass."""
    ordered = z.sort(1, descending=True).values
    gaps = ordered[:, :-1] - ordered[:, 1:]
    # The mass as the threshold falls from entry to entry. No term is negative, so nothing cancels.
    growth = gaps * torch.arange(1, z.shape[1], device=z.device)[:, None]
    mass = growth.cumsum(1)
    if power == 2:
        mass = (gaps * (2 * mass - growth)).cumsum(1)
    return ordered.gather(1, (mass < 1).sum(1, keepdim=True))


def excess_of(scores: Tensor, power: int) -> Tensor:
    """relu(scores / power - t), in fp32 or wider, with t such that its `power`th powers sum to one."""
    z = widened(scores)
    z = ((z - z.detach().amax(1, keepdim=True)) / power).clamp(min=-2)
    z = z - _edge(z.detach(), power)
    support = (z >= 0).to(z.dtype)
    # Given the support, t has a closed form, and torch can differentiate that as often as asked.
    size = support.sum(1, keepdim=True)
    centred = (z - (z * support).sum(1, keepdim=True) / size) * support
    margin = 1 / size if power == 1 else ((1 - centred.square().sum(1, keepdim=True)) / size).sqrt()
    excess = torch.where(z < 0, 0, centred + margin)
    return excess - excess.detach().clamp(max=0)  # rounding can take the edge below zero


def entmax(scores: Tensor, power: int, autocast: Autocast) -> Tensor:
    return (excess_of(scores, power) ** power).to(output_dtype(scores, autocast))
