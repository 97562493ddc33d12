"""Trees of any shape, with one feature in each split."""

from typing import Any

import torch
from torch import Tensor

from neuroforest.backends import operations
from neuroforest.backends.axis_trees import AxisTrees
from neuroforest.backends.reference.axis import tree_of_leaves
from neuroforest.backends.shapes import output_dtype
from neuroforest.backends.tensors import wide_dtype
from neuroforest.ops.batches import as_batch, as_rows
from neuroforest.ops.checks import check_device, check_floats, check_shape
from neuroforest.ops.dispatch import Op

MAX_EXACT_IN_FP32 = 1 << 24


def _fake(x: Tensor, threshold: Tensor, sharpness: Tensor | None, leaves: Tensor, *rest: Any) -> Tensor:
    *_, last_column, autocast = rest
    return x.new_empty((x.shape[0], last_column + leaves.shape[1]), dtype=output_dtype(x, autocast))


_axis_forest = Op(
    operations.AXIS_FOREST,
    "neuroforest::axis_forest",
    "Tensor x, Tensor threshold, Tensor? sharpness, Tensor leaves, Tensor splits, Tensor spans, "
    "Tensor categories, int depth, int last_column, ScalarType? autocast",
    fake=_fake,
)


def _check_splits(x: Tensor, trees: AxisTrees, threshold: Tensor) -> None:
    if not isinstance(trees, AxisTrees):
        raise TypeError(f"trees must come from axis_trees, got {type(trees).__name__}")
    check_device("trees", trees.splits, "x", x)
    if not x.shape or x.shape[-1] < trees.features:
        raise ValueError(f"x must have shape [..., features] with {trees.features} or more, got {list(x.shape)}")
    check_shape("threshold", threshold, trees.splits.shape[:1], "[splits]")


def check_leaves(leaves: Tensor, count: int) -> None:
    if leaves.dim() != 2 or leaves.shape[0] != count or not leaves.shape[1]:
        raise ValueError(
            f"leaves must have shape [splits + trees, width] = [{count}, 1 or more], got {list(leaves.shape)}"
        )


def _in_order(values: Tensor, order: Tensor | None) -> Tensor:
    return values if order is None else values.index_select(0, order)


def axis_forest(x: Tensor, trees: AxisTrees, threshold: Tensor, sharpness: Tensor | None, leaves: Tensor) -> Tensor:
    """The summed output of T trees of any shape, with N splits in all.

    A split sends `sigmoid(sharpness * (threshold - x))` of a row left. It is hard where `sharpness` is None or +inf,
    where it is categorical, its threshold infinite, or x not finite. Then `x <= threshold` goes left, NaN goes the
    split's own way, and no gradient passes to x, the threshold or the sharpness.

    Args:
        x: [..., F]
        trees: from `axis_trees`, on the device of x
        threshold: [N]
        sharpness: [N], or None for hard trees
        leaves: [N + T, W]

    Returns:
        [..., C], where C is W plus the largest of the trees' `columns`
    """
    names = ("x", "threshold", "sharpness", "leaves")
    autocast = check_floats(names, (x, threshold, sharpness, leaves), ("sharpness",))
    _check_splits(x, trees, threshold)
    check_leaves(leaves, trees.splits.shape[0] + trees.spans.shape[0])
    batch = x.shape[:-1]
    if sharpness is None:
        x, threshold = x.detach(), threshold.detach()
    else:
        check_shape("sharpness", sharpness, threshold.shape, "[splits]")
        sharpness = _in_order(sharpness, trees.split_order)
    values = as_rows(x, batch), _in_order(threshold, trees.split_order), sharpness, _in_order(leaves, trees.leaf_order)
    tensors = (*values, trees.splits, trees.spans, trees.categories)
    return as_batch(_axis_forest(tensors, trees.depth, trees.last_column, autocast), batch)


def axis_leaf_index(x: Tensor, trees: AxisTrees, threshold: Tensor) -> Tensor:
    """The leaf that each row reaches in each of the hard trees, counted from the tree's left: int64 [..., T]."""
    check_floats(("x", "threshold"), (x, threshold))
    _check_splits(x, trees, threshold)
    count = trees.spans.shape[0]
    leaves = trees.splits.shape[0] + count
    # It is the forest whose leaves hold their own numbers, with a column for each tree.
    dtype = wide_dtype(x) if leaves <= MAX_EXACT_IN_FP32 else torch.float64
    tree, first = tree_of_leaves(trees.spans, leaves)
    numbers = torch.arange(leaves, device=x.device) - first[tree]
    columns = torch.arange(count, dtype=torch.int32, device=x.device)
    spans = torch.cat([trees.spans[:, :2], columns[:, None]], 1)
    apart = trees._replace(spans=spans, last_column=count - 1, leaf_order=None)
    return axis_forest(x.to(dtype), apart, threshold.to(dtype), None, numbers.to(dtype)[:, None]).long()
