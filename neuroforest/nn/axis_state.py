"""The plain arrays that an AxisForest saves: made from any trees, and checked when they come back."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from neuroforest import ops
from neuroforest.ops.axis import check_leaves
from neuroforest.ops.checks import check_shape, check_tensor

Array: TypeAlias = Tensor | np.ndarray | Sequence[Any]
State: TypeAlias = dict[str, Tensor]

PARAMETERS = ("shift", "log_sharpness", "leaves", "bias")
BUFFERS = {
    "sizes": torch.int64,  # in_features, out_features
    "feature": torch.int32,
    "child": torch.int32,
    "roots": torch.int32,
    "columns": torch.int32,
    "gap_left": torch.bool,
    "category_counts": torch.int64,  # rows of (split, how many of category_ids are its)
    "category_ids": torch.int64,
    "recoding": torch.float64,  # rows of (column of x, low, high, what x in [low, high] stands for)
    "origin": torch.float64,
    "spread": torch.float64,  # 0 at a hard split
    "scale": torch.float64,
}
# A step that is this many times smaller than the largest value is lost in fp32's rounding.
FINEST_STEP = 2.0**24


def on_host(values: Array, dtype: torch.dtype | None = None) -> Tensor:
    """A copy. Python's floats stay double."""
    tensor = values.detach().cpu().clone() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    return tensor.to(dtype or tensor.dtype)


def rounded_down(threshold: Tensor, dtype: torch.dtype) -> Tensor:
    """The thresholds in `dtype`, such that every x of that dtype stays on its side."""
    nearest = threshold.to(dtype)
    return nearest.where(nearest <= threshold, nearest.nextafter(nearest.new_tensor(-torch.inf)))


def split_units(spread: Tensor) -> Tensor:
    """[3, splits]: the spread, its inverse or 0 if it is hard, and what to add to that to get the sharpness.

    Infinity comes in by a sum, because in a product it would turn a zero gradient into NaN.
    """
    inverse = spread.reciprocal()
    hard = inverse.isinf()
    return torch.stack([spread, inverse.masked_fill(hard, 0), inverse.masked_fill(~hard, 0)])


def categories_of(state: Mapping[str, Tensor]) -> dict[int, list[int]]:
    counts, ids = state["category_counts"], state["category_ids"]
    if counts.dim() != 2 or counts.shape[1] != 2 or (counts < 0).any() or ids.shape != (int(counts[:, 1].sum()),):
        raise ValueError("category_counts must hold rows of (split, count), whose counts add up to len(category_ids)")
    listed, ends = ids.tolist(), counts[:, 1].cumsum(0).tolist()
    return {split: listed[end - count : end] for (split, count), end in zip(counts.tolist(), ends)}


def _typical_step(leaves: Tensor, bias: Tensor, trees: ops.AxisTrees) -> Tensor:
    """A power of two near the distance between a leaf and its tree's mean. Dividing by it rounds nothing."""
    counts = (trees.spans[:, 1] - trees.spans[:, 0] + 1).long()
    means = torch.segment_reduce(leaves, "mean", lengths=counts)
    steps = (leaves - means.repeat_interleave(counts, 0)).abs()
    step = steps[steps > 0].mean() if steps.any() else leaves.new_ones(())
    return step.maximum(torch.cat([bias, leaves.flatten()]).abs().max() / FINEST_STEP).log2().ceil().exp2()


def new_state(
    in_features: int,
    feature: Array,
    children: Array,
    roots: Array,
    threshold: Array,
    leaves: Array,
    sharpness: Array | float | None,
    bias: Array | None,
    gap_left: Array | None,
    categories: Mapping[int, Sequence[int]] | None,
    columns: Array | None,
) -> tuple[State, ops.AxisTrees]:
    """The state of a layer with these trees, numbered as the kernels number them, and the kernels' tables."""
    feature, children, roots = on_host(feature), on_host(children), on_host(roots)
    if not feature.numel() and not children.numel():  # an empty list has neither a dtype nor a second axis
        feature, children = feature.long(), children.long().view(0, 2)
    gap_left = torch.zeros_like(feature, dtype=torch.bool) if gap_left is None else on_host(gap_left)
    columns = torch.zeros_like(roots) if columns is None else on_host(columns)
    categories = {split: list(ids) for split, ids in (categories or {}).items()}
    trees = ops.axis_trees(feature, children, roots, gap_left, categories, columns)

    threshold, leaves = on_host(threshold, torch.float64), on_host(leaves, torch.float64)
    check_shape("threshold", threshold, feature.shape, "[splits]")
    check_leaves(leaves, len(feature) + len(roots))
    outputs = trees.last_column + leaves.shape[1]
    bias = leaves.new_zeros(outputs) if bias is None else on_host(bias, torch.float64)
    check_shape("bias", bias, (outputs,), "[out_features]")
    if not (leaves.isfinite().all() and bias.isfinite().all()):
        raise ValueError("leaves and bias must be finite")
    sharp = on_host(np.inf if sharpness is None else sharpness, torch.float64)  # type: ignore[arg-type]
    sharp = sharp if sharp.dim() else sharp.expand(threshold.shape)
    check_shape("sharpness", sharp, feature.shape, "[splits]")
    if not (sharp > 0).all():
        raise ValueError("sharpness must be above 0, and infinite for a hard split")

    order = torch.arange(len(feature)) if trees.split_order is None else trees.split_order.long()
    leaf_order = torch.arange(len(leaves)) if trees.leaf_order is None else trees.leaf_order.long()
    # Indexed by a split's old number or, from the end, by ~leaf.
    renumbered = torch.cat([order.argsort(), ~leaf_order.argsort().flip(0)])
    listed = {int(renumbered[split]): sorted(map(int, ids)) for split, ids in categories.items()}
    spread = (1 / sharp).where(threshold.isfinite(), 0)[order]
    spread[list(listed)] = 0
    leaves = leaves[leaf_order]
    scale = _typical_step(leaves, bias, trees)
    state = {
        "shift": torch.zeros(len(feature)),
        "log_sharpness": torch.zeros(len(feature)),
        "leaves": leaves / scale,
        "bias": bias / scale,
        "sizes": torch.tensor([in_features, outputs]),
        "feature": feature.long()[order],
        "child": renumbered[children.long()[order]],
        "roots": renumbered[roots.long()],
        "columns": columns,
        "gap_left": gap_left[order],
        "category_counts": torch.tensor([(split, len(ids)) for split, ids in listed.items()]).view(-1, 2).long(),
        "category_ids": torch.tensor([category for ids in listed.values() for category in ids], dtype=torch.int64),
        "recoding": torch.zeros(0, 4),
        "origin": threshold[order],
        "spread": spread,
        "scale": scale,
    }
    state |= {name: state[name].to(dtype) for name, dtype in BUFFERS.items()}
    _check_values(state, trees)
    return state, trees._replace(split_order=None, leaf_order=None)


def checked_state(saved: Mapping[str, Tensor]) -> tuple[State, ops.AxisTrees]:
    """The saved buffers on the host, and the kernels' tables. Refuses whatever a layer could not have saved."""
    for name in (*PARAMETERS, *BUFFERS):
        if name not in saved:
            raise ValueError(f"the state of an AxisForest must hold {name!r}")
        check_tensor(name, saved[name])
        if name in BUFFERS and saved[name].dtype != BUFFERS[name]:
            raise TypeError(f"{name} must be {BUFFERS[name]}, got {saved[name].dtype}")
    state = {name: on_host(saved[name]) for name in BUFFERS}
    feature, roots = state["feature"], state["roots"]
    trees = ops.axis_trees(feature, state["child"], roots, state["gap_left"], categories_of(state), state["columns"])
    if trees.split_order is not None or trees.leaf_order is not None:
        raise ValueError("saved splits must be numbered depth first, and saved leaves from left to right")
    for name in ("shift", "log_sharpness", "origin", "spread"):
        check_shape(name, saved[name], feature.shape, "[splits]")
    check_leaves(saved["leaves"], len(feature) + len(roots))
    outputs = trees.last_column + saved["leaves"].shape[1]
    check_shape("bias", saved["bias"], (outputs,), "[out_features]")
    check_shape("scale", state["scale"], (), "[]")
    if state["sizes"].shape != (2,) or state["sizes"][0] < 1 or state["sizes"][1] != outputs:
        raise ValueError(f"sizes must be [in_features, {outputs}], got {state['sizes'].tolist()}")
    _check_values(state, trees)
    return state, trees


def check_thresholds(thresholds: Tensor) -> None:
    if thresholds.isnan().any():
        raise ValueError("no threshold may be NaN")


def _check_values(state: State, trees: ops.AxisTrees) -> None:
    in_features = int(state["sizes"][0])
    if trees.features > in_features:
        raise ValueError(f"feature must be below in_features = {in_features}, got {trees.features - 1}")
    check_thresholds(state["origin"])
    if not ((state["spread"] >= 0) & state["spread"].isfinite()).all() or not 0 < state["scale"] < torch.inf:
        raise ValueError("spread must be finite and at least 0, and scale finite and above 0")
