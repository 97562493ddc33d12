"""Leaves that hold class distributions: their log-probabilities, and their EM update."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from neuroforest import ops
from neuroforest.backends.tensors import wide_dtype
from neuroforest.ops.checks import check_floats

# The EM update takes as many rows at a time as keep the per-tree outputs within this many elements.
BLOCK_ELEMENTS = 1 << 22


def smallest_probability(like: Tensor) -> float:
    """About 1e-19 in fp32: backward divides by it, and the quotient must leave room for a loss scale."""
    return math.sqrt(torch.finfo(wide_dtype(like)).tiny)


def leaf_probabilities(leaves: Tensor) -> Tensor:
    """The softmax of each leaf, in fp32 or wider, with a floor that the gradient passes through.

    Reach sums to one, so a forest's probabilities share the floor, and even a hopeless row has a gradient.
    """
    logs = leaves.log_softmax(-1, dtype=wide_dtype(leaves))
    values = logs.detach()
    return (values.clamp(min=math.log(smallest_probability(logs))) + (logs - values)).exp()


def forest_log_probabilities(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    leaves: Tensor,
    *,
    gate: str = "sigmoid",
    tree_weights: Tensor | None = None,
    per_tree: bool = False,
    forest: Callable[..., Tensor] = ops.forest,
) -> Tensor:
    """The logarithm of `forest` over the softmax of `leaves`."""

    def mix(x: Tensor, weight: Tensor, bias: Tensor | None, tree_weights: Tensor | None) -> Tensor:
        probabilities = leaf_probabilities(leaves).to(weight.dtype)
        out = forest(x, weight, bias, probabilities, gate=gate, tree_weights=tree_weights, per_tree=per_tree)
        return (out if tree_weights is None else out + smallest_probability(out)).log()

    tensors = (x, weight, bias, tree_weights)
    autocast = check_floats(("x", "weight", "bias", "tree_weights"), tensors, optional=("bias", "tree_weights"))
    if (autocast or x.dtype) != torch.float16:
        return mix(*tensors)
    # fp16 holds neither a probability under 6e-8 nor the reciprocal of one under 2e-5, so it runs as fp32.
    widened: list[Any] = [tensor if tensor is None else tensor.float() for tensor in tensors]
    if autocast is None:
        return mix(*widened).to(x.dtype)
    with torch.autocast(x.device.type, enabled=False):
        return mix(*widened)


def em_step(rows: Tensor, target: Tensor, weight: Tensor, bias: Tensor | None, leaves: Tensor, gate: str) -> Tensor:
    """The leaves, as log-probabilities, after one EM step on the summed log-likelihood of every tree."""
    trees, _, classes = leaves.shape
    block = max(1, BLOCK_ELEMENTS // (trees * classes))
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(rows.device.type, enabled=False):

        def constant(tensor: Tensor) -> Tensor:
            return tensor.detach().to(wide_dtype(leaves), copy=True)

        splits = (constant(weight), bias if bias is None else constant(bias))
        before = leaf_probabilities(constant(leaves)).requires_grad_()
        counts = torch.zeros_like(before)
        for x, labels in zip(rows.split(block), target.split(block)):
            out = ops.forest(constant(x), *splits, before, gate=gate, per_tree=True)
            likelihood = out[torch.arange(len(x), device=x.device), :, labels.clone()].log().sum()
            counts += before.detach() * torch.autograd.grad(likelihood, before)[0]
    totals = counts.sum(-1, keepdim=True)
    floor = smallest_probability(counts)
    # A leaf that no row reaches keeps what it had.
    return torch.where(totals > floor, counts / totals, before.detach()).clamp(min=floor).log()
