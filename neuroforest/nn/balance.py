"""The penalty of Frosst and Hinton on nodes that send most rows one way."""

from typing import Any

import torch
from torch import Tensor

from neuroforest.backends.cpu import shortcuts
from neuroforest.backends.shapes import depth_of
from neuroforest.backends.tensors import widened

SMOOTHING = 1e-3


def balance_penalty(mass: Tensor, smoothing: float = SMOOTHING) -> Tensor:
    """The mean penalty per tree, from the rows that reach each leaf: mass [T, L] gives a scalar."""
    if mass.dim() != 2 or mass.shape[0] < 1 or mass.shape[1] != 2 ** max(1, depth_of(mass.shape[1])):
        raise ValueError(f"mass must have shape [trees, 2**depth], got {list(mass.shape)}")
    mass = widened(mass)
    if shortcuts.is_eager() and shortcuts.can_take([mass]):
        return _Fused.apply(mass, smoothing)
    return _by_definition(mass, smoothing)


class _Fused(torch.autograd.Function):
    """The definition's many small torch calls would cost as much as a small forest's whole step."""

    @staticmethod
    def forward(ctx: Any, mass: Tensor, smoothing: float) -> Tensor:
        penalty, slope = shortcuts.balance_penalty(mass, smoothing)
        ctx.save_for_backward(mass, slope)
        ctx.smoothing = smoothing
        return penalty

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        mass, slope = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is to follow
            (slope,) = torch.autograd.grad(_by_definition(mass, ctx.smoothing), mass, create_graph=True)
        return grad * slope, None


def _by_definition(mass: Tensor, smoothing: float) -> Tensor:
    trees, leaves = mass.shape
    # With the trees last, every step works on whole lines. Nodes are breadth-first, and the leaves follow them.
    levels = [mass.T.contiguous()]
    for _ in range(depth_of(leaves)):
        levels.append(torch.add(*levels[-1].view(-1, 2, trees).unbind(1)))
    nodes, children = torch.cat(levels[:0:-1]), torch.cat(levels[-2::-1])
    shares = (children.view(-1, 2, trees) + smoothing) / (nodes[:, None] + 2 * smoothing)
    # Counted from 1, a node's number lies between 2**level and twice that. The half keeps log2 clear of both.
    number = torch.arange(1.5, leaves, device=mass.device, dtype=mass.dtype)
    return (shares.log() * torch.exp2(-number.log2().floor())[:, None, None]).sum() / (-2 * trees)
