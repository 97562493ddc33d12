"""How far a result is from the exact one: as a whole, and in its worst element."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest.backends.shapes import depth_of

# The gradients that have an entry for each node of a tree, and their axis of nodes.
NODE_AXES = {
    ("forest", "weight"): -2,
    ("forest", "bias"): -1,
    ("forest_from_logits", "logits"): -1,
    ("leaf_reach", "logits"): -1,
}
# The lowest levels of a deep tree inherit rounding from those above, and are held to no finer a scale than this.
FINEST_SCALE = 1 / 128


class Errors(NamedTuple):
    """Both are relative, and infinite if the result has a NaN."""

    overall: float  # of the norm
    worst: float  # of any element, beside the largest of its kind


def errors(found: Tensor, exact: Tensor, node_axis: int | None = None) -> Errors:
    if found.shape != exact.shape:
        return Errors(math.inf, math.inf)
    if not exact.numel() or (not found.is_floating_point() and torch.equal(found.to(exact), exact)):
        return Errors(0, 0)
    tiny = torch.finfo(found.dtype if found.is_floating_point() else torch.float64).tiny  # below it, digits are lost
    exact = exact.detach().to("cpu", torch.float64)
    gap = (found.detach().to("cpu", torch.float64) - exact).abs_().nan_to_num_(math.inf, math.inf)
    overall = gap.norm() / exact.norm().clamp(min=tiny * exact.numel() ** 0.5)
    if node_axis is None:
        return Errors(float(overall), float(gap.max() / exact.abs().max().clamp(min=tiny)))
    scales = _scales_by_level(_largest_by_node(exact.abs(), node_axis))
    return Errors(float(overall), float((_largest_by_node(gap, node_axis) / scales.clamp(min=tiny)).max()))


def _largest_by_node(sizes: Tensor, axis: int) -> Tensor:
    return sizes.movedim(axis, 0).reshape(sizes.shape[axis], -1).amax(1)


def _scales_by_level(largest: Tensor) -> Tensor:
    """Gradients halve from level to level, so a node is held to the largest on its own level or below."""
    firsts = [2**level - 1 for level in range(depth_of(len(largest) + 1))]
    scales = torch.cat([largest[first:].max().expand(first + 1) for first in firsts])
    return scales.maximum(scales[0] * FINEST_SCALE)
