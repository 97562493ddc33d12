"""Reach at any depth: a deep tree is a shallow top, whose reach weighs a forest of depth-6 subtrees."""

from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest.backends.arguments import LogitsArgs, LogitsGrads, LogitsNeeds
from neuroforest.backends.gpu.protocol import SUBTREE_DEPTH, Call, Kernels
from neuroforest.backends.tensors import cast, empty_if, wide_dtype


def is_deep(call: Call) -> bool:
    return call.depth > SUBTREE_DEPTH


def top_of(call: Call) -> Call:
    return call._replace(depth=call.depth - SUBTREE_DEPTH)


def roots_per_row(call: Call) -> int:
    return call.heads * call.trees << max(0, call.depth - SUBTREE_DEPTH)


def find_roots(kernels: Kernels, logits: Tensor, weights: Tensor | None, call: Call) -> Tensor | None:
    """The weight of each lowest subtree. `logits` need only hold the levels above those."""
    wide = wide_dtype(logits)
    return reach(kernels, logits, weights, top_of(call), wide) if is_deep(call) else cast(weights, wide)


def empty_root_gradient(roots: Tensor | None, call: Call, for_logits: bool, for_weights: bool) -> Tensor | None:
    return empty_if(for_weights or (for_logits and is_deep(call)), roots)


def roots_backward(
    kernels: Kernels,
    droots: Tensor | None,
    logits: Tensor,
    weights: Tensor | None,
    dlogits: Tensor | None,
    call: Call,
    for_weights: bool,
) -> Tensor | None:
    """Fill in the levels of `dlogits` above the lowest subtrees, and return the tree weights' gradient."""
    if droots is None or not is_deep(call):
        return droots
    return reach_backward(kernels, droots, logits, weights, dlogits, top_of(call), for_weights)


def reach(kernels: Kernels, logits: Tensor, weights: Tensor | None, call: Call, dtype: torch.dtype) -> Tensor:
    out = logits.new_empty(call.rows, call.heads * call.trees, 1 << call.depth, dtype=dtype)
    kernels.reach_forward(logits, find_roots(kernels, logits, weights, call), out, call)
    return out


def reach_backward(
    kernels: Kernels,
    grad: Tensor,
    logits: Tensor,
    weights: Tensor | None,
    dlogits: Tensor | None,
    call: Call,
    for_weights: bool,
) -> Tensor | None:
    """Fill `dlogits`, and return the tree weights' gradient."""
    roots = find_roots(kernels, logits, weights, call)
    droots = empty_root_gradient(roots, call, dlogits is not None, for_weights)
    kernels.reach_backward(grad, logits, roots, dlogits, droots, call)
    return roots_backward(kernels, droots, logits, weights, dlogits, call, for_weights)


class KernelWalk(NamedTuple):
    """The two functions above, as a mixer takes them."""

    kernels: Kernels

    def reach(self, logits: Tensor, weights: Tensor | None, call: Call, dtype: torch.dtype) -> Tensor:
        return reach(self.kernels, logits, weights, call, dtype)

    def reach_backward(
        self, grad: Tensor, logits: Tensor, weights: Tensor | None, call: Call, needs: LogitsNeeds
    ) -> LogitsGrads:
        dlogits = empty_if(needs.logits, logits)
        dweights = reach_backward(self.kernels, grad, logits, weights, dlogits, call, needs.tree_weights)
        return LogitsArgs(logits=dlogits, leaves=None, tree_weights=dweights)
