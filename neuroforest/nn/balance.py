"""The penalty of Frosst and Hinton on nodes that send most rows one way."""

import torch
from torch import Tensor

from neuroforest.backends.shapes import depth_of

SMOOTHING = 1e-3


def balance_penalty(mass: Tensor, smoothing: float = SMOOTHING) -> Tensor:
    """The mean penalty per tree, from the rows that reach each leaf: mass [T, L] gives a scalar."""
    trees, leaves = mass.shape
    # With the trees last, every step works on whole lines. Nodes are breadth-first, and the leaves follow them.
    levels = [mass.T.contiguous()]
    for _ in range(depth_of(leaves)):
        levels.append(torch.add(*levels[-1].view(-1, 2, trees).unbind(1)))
    nodes, children = torch.cat(levels[:0:-1]), torch.cat(levels[-2::-1])
    shares = (children.view(-1, 2, trees) + smoothing) / (nodes[:, None] + 2 * smoothing)
    # Counted from 1, a node's number lies between 2**level and twice that. The half keeps log2 clear of both.
    number = torch.arange(1.5, leaves, device=mass.device, dtype=torch.promote_types(mass.dtype, torch.float32))
    return (shares.log() * torch.exp2(-number.log2().floor())[:, None, None]).sum() / (-2 * trees)
