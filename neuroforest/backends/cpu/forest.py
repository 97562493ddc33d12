"""The forest ops on the CPU. One native kernel per direction serves all four, in fp32 or fp64."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from neuroforest.backends.cpu import forest_bfloat16
from neuroforest.backends.cpu.runtime import launch, native
from neuroforest.backends.shapes import forest_sizes, output_dtype, output_shape

Autocast = torch.dtype | None
Kept = list[Tensor] | None
Grads = list[Tensor | None]
# The input, weight, bias, leaves and tree weights. An op leaves out those that it does not have.
Inputs = Sequence[Tensor | None]

# As `Splits` in csrc/cpu/forest.h.
AFFINE, GIVEN, OBLIVIOUS = range(3)
HALF_DTYPES = (torch.bfloat16, torch.float16)


def _widen(tensors: Inputs) -> list[Any]:
    return [tensor.float() if tensor is not None and tensor.dtype in HALF_DTYPES else tensor for tensor in tensors]


def _describe(splits: int, first: Tensor, leaves: Tensor | None, gate: int, per_tree: bool) -> tuple[int, ...]:
    """The fields of `Forest` in csrc/cpu/forest.h."""
    if leaves is None:
        rows, trees, nodes = first.shape
        return splits, gate, False, per_tree, rows, 0, 1, trees, nodes.bit_length(), nodes + 1
    rows, heads, trees, depth, outputs = forest_sizes(first, leaves)
    features = first.shape[1] if splits == AFFINE else 0
    return splits, gate, True, per_tree, rows, features, heads, trees, depth, outputs


def _forward(splits: int, inputs: Inputs, gate: int, per_tree: bool, autocast: Autocast, kept: Kept) -> Tensor:
    first, weight, bias, leaves, tree_weights = _widen(inputs)
    forest = _describe(splits, first, leaves, gate, per_tree)
    shape = (*first.shape[:-1], first.shape[-1] + 1) if leaves is None else output_shape(first, leaves, per_tree)
    out = first.new_empty(shape)
    logits = None
    if kept is not None and (size := native.forest_kept_size(forest, first.element_size())):
        logits = first.new_empty(size)
        kept.append(logits)
    values = (first, weight, bias, leaves, tree_weights, out)
    native.forest_forward(forest, values, logits, kept is None, out, launch())
    given: Any = inputs[0]
    return out if given is first or autocast is not None else out.to(given.dtype)


def _backward(
    splits: int, grad: Tensor, inputs: Inputs, gate: int, per_tree: bool, needs: Sequence[bool], kept: Sequence[Tensor]
) -> Grads:
    *values, grad = _widen((*inputs, grad))
    first, _, _, leaves, _ = values
    allocate = torch.empty_like if first.shape[0] else torch.zeros_like
    grads = [allocate(value) if need else None for value, need in zip(values, needs)]
    forest = _describe(splits, first, leaves, gate, per_tree)
    native.forest_backward(forest, (*values, None), (*grads, grad), kept[0] if kept else None, grad, launch())
    return grads


def _in_bfloat16(weight: Tensor, bias: Tensor | None, leaves: Tensor, gate: int) -> forest_bfloat16.Bfloat16Forest:
    def reach_backward(grad: Tensor, logits: Tensor) -> Any:
        return leaf_reach_backward(grad, logits, gate, None, [True], ())[0]

    reach = partial(leaf_reach_forward, gate=gate, autocast=None, kept=None)
    return forest_bfloat16.Bfloat16Forest(weight, bias, leaves, reach, reach_backward)


def forest_forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: Autocast,
    kept: Kept,
) -> Tensor:
    if forest_bfloat16.suits(x, leaves, tree_weights, gate, per_tree, autocast or x.dtype):
        return _in_bfloat16(weight, bias, leaves, gate).forward(x, kept).to(output_dtype(x, autocast))
    return _forward(AFFINE, (x, weight, bias, leaves, tree_weights), gate, per_tree, autocast, kept)


def forest_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: Autocast,
    needs: Sequence[bool],
    kept: Sequence[Tensor],
) -> Grads:
    if forest_bfloat16.suits(x, leaves, tree_weights, gate, per_tree, autocast or x.dtype):
        return _in_bfloat16(weight, bias, leaves, gate).backward(grad, x, needs, kept)
    return _backward(AFFINE, grad, (x, weight, bias, leaves, tree_weights), gate, per_tree, needs, kept)


def _logits_forward(
    splits: int,
    logits: Tensor,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: Autocast,
    kept: Kept,
) -> Tensor:
    return _forward(splits, (logits, None, None, leaves, tree_weights), gate, per_tree, autocast, kept)


def _logits_backward(
    splits: int,
    grad: Tensor,
    logits: Tensor,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: Autocast,
    needs: Sequence[bool],
    kept: Sequence[Tensor],
) -> Grads:
    inputs = (logits, None, None, leaves, tree_weights)
    grads = _backward(splits, grad, inputs, gate, per_tree, (needs[0], False, False, *needs[1:]), kept)
    return [grads[0], *grads[3:]]


forest_from_logits_forward = partial(_logits_forward, GIVEN)
forest_from_logits_backward = partial(_logits_backward, GIVEN)
oblivious_forest_forward = partial(_logits_forward, OBLIVIOUS)
oblivious_forest_backward = partial(_logits_backward, OBLIVIOUS)


def leaf_reach_forward(logits: Tensor, gate: int, autocast: Autocast, kept: Kept) -> Tensor:
    return _forward(GIVEN, (logits, None, None, None, None), gate, True, autocast, kept)


def leaf_reach_backward(
    grad: Tensor, logits: Tensor, gate: int, autocast: Autocast, needs: Sequence[bool], kept: Sequence[Tensor]
) -> Grads:
    inputs = (logits, None, None, None, None)
    return _backward(GIVEN, grad, inputs, gate, True, (*needs, False, False, False, False), kept)[:1]
