"""The forest ops by their definitions. Shapes are in neuroforest.backends.arguments."""

import torch
from torch import Tensor

from neuroforest.backends.reference.gates import split
from neuroforest.backends.shapes import depth_of, output_dtype
from neuroforest.backends.tensors import widened


def _reach(levels: list[Tensor], gate: int) -> Tensor:
    """Leaf probabilities from each level's logits, root first."""
    reach = torch.ones_like(levels[0])
    for level in levels:
        left, right = split(level, gate)
        reach = torch.stack([reach * left, reach * right], -1).flatten(-2)
    return reach


def _levels(logits: Tensor) -> list[Tensor]:
    depth = depth_of(logits.shape[-1] + 1)
    return list(logits.split([2**level for level in range(depth)], -1))


def _affine_reach(x: Tensor, weight: Tensor, bias: Tensor | None, gate: int) -> Tensor:
    logits = (widened(x) @ widened(weight).flatten(0, -2).T).unflatten(1, weight.shape[:-1])
    return _reach(_levels(logits if bias is None else logits + bias), gate)


def _mix(reach: Tensor, leaves: Tensor, tree_weights: Tensor | None, per_tree: bool) -> Tensor:
    if tree_weights is not None:
        reach = reach * tree_weights[..., None]
    head = "h" if leaves.dim() == 4 else ""
    if per_tree:
        return torch.einsum(f"b{head}tl,{head}tlc->b{head}tc", reach, widened(leaves))
    return torch.einsum(f"b{head}tl,{head}tlc->b{head}c", reach, widened(leaves)) / leaves.shape[-3]


def forest(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: torch.dtype | None,
) -> Tensor:
    return _mix(_affine_reach(x, weight, bias, gate), leaves, tree_weights, per_tree).to(output_dtype(x, autocast))


def forest_and_mass(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: torch.dtype | None,
) -> Tensor:
    """Each leaf's reach summed over the rows, and then `forest`'s output, end to end."""
    reach = _affine_reach(x, weight, bias, gate)
    return torch.cat([reach.sum(0).flatten(), _mix(reach, leaves, tree_weights, per_tree).flatten()])


def forest_from_logits(
    logits: Tensor,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: torch.dtype | None,
) -> Tensor:
    reach = _reach(_levels(widened(logits)), gate)
    return _mix(reach, leaves, tree_weights, per_tree).to(output_dtype(logits, autocast))


def oblivious_forest(
    logits: Tensor,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: torch.dtype | None,
) -> Tensor:
    reach = _reach(list(widened(logits).split(1, -1)), gate)
    return _mix(reach, leaves, tree_weights, per_tree).to(output_dtype(logits, autocast))


def leaf_reach(logits: Tensor, gate: int, autocast: torch.dtype | None) -> Tensor:
    return _reach(_levels(widened(logits)), gate).to(output_dtype(logits, autocast))


def leaf_index(x: Tensor, weight: Tensor, bias: Tensor | None, autocast: torch.dtype | None) -> Tensor:
    trees, nodes, _ = weight.shape
    tree = torch.arange(trees, device=x.device)
    node = tree.new_zeros(x.shape[0], trees)
    for _ in range(depth_of(nodes + 1)):
        logits = (widened(x)[:, None] * widened(weight[tree, node])).sum(-1)
        if bias is not None:
            logits = logits + bias[tree, node]
        node = 2 * node + 2 - (logits > 0).long()
    return node - nodes
