"""The penalty of Frosst and Hinton on nodes that send most rows one way."""

import torch
from torch import Tensor

from neuroforest.backends.shapes import depth_of


def balance_penalty(mass: Tensor, smoothing: float) -> Tensor:
    """The mean penalty per tree, from the rows that reach each leaf: mass [T, L] gives a scalar."""
    depth = depth_of(mass.shape[-1])
    terms = []
    for level in reversed(range(depth)):
        children = mass.unflatten(-1, (-1, 2))
        mass = children.sum(-1)
        shares = (children + smoothing) / (mass[..., None] + 2 * smoothing)
        terms.append(-(2.0**-level) * shares.log().sum((-2, -1)) / 2)
    return torch.stack(terms).sum(0).mean()
