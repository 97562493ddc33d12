"""The one native forest kernel per direction, in fp32 or fp64. The other side is csrc/cpu/forest_bindings.cpp."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from neuroforest.backends.arguments import ForestArgs, ForestGrads, ForestNeeds, MaybeTensor
from neuroforest.backends.cpu.runtime import launch, native
from neuroforest.backends.interface import Kept, Tensors
from neuroforest.backends.shapes import ForestCall

HALF_DTYPES = (torch.bfloat16, torch.float16)

# The arguments of `forest`, with the caller's logits as x, and None for what an op does not have.
Inputs = ForestArgs[Any, MaybeTensor]


class Splits(IntEnum):
    """As in csrc/cpu/forest.h."""

    AFFINE = 0
    GIVEN = 1
    OBLIVIOUS = 2


class Skipping(IntEnum):
    """When to visit only the nodes that rows reach. As in csrc/cpu/skipping.h."""

    IF_CHEAPER = 0
    NEVER = 1
    ALWAYS = 2
    AS_FORWARD_DID = 3


_skipping = Skipping.IF_CHEAPER


@contextmanager
def use_skipping(skipping: Skipping) -> Iterator[None]:
    """Overrule the costs, in every thread: for tests and benchmarks."""
    global _skipping
    previous, _skipping = _skipping, skipping
    try:
        yield
    finally:
        _skipping = previous


class NativeForest(NamedTuple):
    """`Forest` in csrc/cpu/forest.h."""

    splits: Splits
    gate: int
    mixes: bool
    per_tree: bool
    rows: int
    features: int
    heads: int
    trees_per_head: int
    depth: int
    outputs: int


@lru_cache
def native_forest(splits: Splits, call: ForestCall, mixes: bool) -> NativeForest:
    """Without leaves to mix, each tree's reach is its output."""
    rows, features, heads, trees, depth, outputs, gate, per_tree, _ = call
    if not mixes:
        per_tree, outputs = True, 1 << depth
    return NativeForest(splits, gate, mixes, per_tree, rows, features, heads, trees, depth, outputs)


def widen(tensors: Tensors) -> list[Any]:
    return [tensor.float() if tensor is not None and tensor.dtype in HALF_DTYPES else tensor for tensor in tensors]


def new_gradients(values: Sequence[Any], needs: Sequence[bool], rows: int) -> list[MaybeTensor]:
    """For a kernel to fill. With no rows none runs, so they are zeros."""
    allocate = torch.empty_like if rows else torch.zeros_like
    return [allocate(value) if need else None for value, need in zip(values, needs)]


def forward(splits: Splits, inputs: Inputs, call: ForestCall, shape: Sequence[int], kept: Kept) -> Tensor:
    values = widen(inputs)
    first = values[0]
    forest, out = native_forest(splits, call, inputs.leaves is not None), first.new_empty(shape)
    logits = None
    if kept is not None and (size := native.forest_kept_size(forest, first.element_size())):
        logits = first.new_empty(size)
    if native.forest_forward(forest, (*values, out), logits, kept is None, _skipping, out, launch()):
        logits = None if kept is None else first.new_empty(0)  # which tells backward that nodes were skipped
    if kept is not None and logits is not None:
        kept.append(logits)
    return out if inputs.x is first or call.autocast is not None else out.to(inputs.x.dtype)


def backward(
    splits: Splits, grad: Tensor, inputs: Inputs, call: ForestCall, needs: ForestNeeds, kept: Sequence[Tensor]
) -> ForestGrads:
    *values, grad = widen((*inputs, grad))
    grads = ForestArgs(*new_gradients(values, needs, call.rows))
    forest = native_forest(splits, call, inputs.leaves is not None)
    logits, skipping = None, _skipping
    if kept:
        logits, skipping = (kept[0], Skipping.NEVER) if kept[0].numel() else (None, Skipping.AS_FORWARD_DID)
    native.forest_backward(forest, (*values, None), (*grads, grad), logits, skipping, grad, launch())
    return grads


def reach(logits: Tensor, call: ForestCall, kept: Kept) -> Tensor:
    shape = call.rows, call.trees, 1 << call.depth
    return forward(Splits.GIVEN, ForestArgs(logits, None, None, None, None), call, shape, kept)


def reach_backward(grad: Tensor, logits: Tensor, call: ForestCall, kept: Sequence[Tensor]) -> Any:
    needs = ForestArgs(x=True, weight=False, bias=False, leaves=False, tree_weights=False)
    return backward(Splits.GIVEN, grad, ForestArgs(logits, None, None, None, None), call, needs, kept).x
