"""The backward pass of hard trees along their paths, on the kernels in csrc/cuda."""

from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest.backends.cuda import runtime
from neuroforest.backends.cuda.routing import MOVER
from neuroforest.backends.gpu.protocol import Call, Forest, FusedGrads
from neuroforest.backends.tensors import wide_dtype


class SortedPaths(NamedTuple):
    """As in csrc/cuda/node_sums.h."""

    ends: Tensor
    order: Tensor
    offsets: Tensor
    paths: int
    leaves: int
    rows: int


def sorted_by_leaf(ends: Tensor, leaves: int) -> SortedPaths:
    """`ends` is [rows, trees]."""
    return SortedPaths(ends, *MOVER.sort(ends, leaves), ends.numel(), leaves, len(ends))


def path_backward(grad: Tensor, forest: Forest, grads: FusedGrads, call: Call) -> None:
    x, native, stream = forest.x, runtime.native, runtime.stream(grad)
    features, trees = x.shape[1], call.heads * call.trees
    ends = x.new_empty(call.rows, trees, dtype=torch.int64)
    shares = torch.empty_like(ends, dtype=wide_dtype(x))
    native.follow_splits(x, forest.weight, forest.bias, ends, shares, call, features, stream)
    paths = sorted_by_leaf(ends, trees << call.depth)

    for_splits = any(wanted is not None for wanted in (grads.x, grads.weight, grads.bias))
    dlogits = shares.new_empty(call.rows, trees, call.depth) if for_splits else None
    if for_splits or grads.roots is not None:
        followed = ends, shares, paths.order
        native.path_gradients(grad, forest, followed, dlogits, grads.roots, grads.x, call, features, x, stream)
    native.sum_by_node(paths, (dlogits, x, trees, features), call.depth, grads.weight, grads.bias, x, stream)
    if grads.leaves is not None:
        if forest.roots is not None:
            shares *= forest.roots.view_as(shares)
        native.sum_by_node(paths, (shares, grad, call.trees, call.outputs), 0, grads.leaves, None, x, stream)
