"""The sizes and options of a call, worked out once for every back end and both directions.

When `autocast` is None, the floating inputs and the output share one dtype. Otherwise it is the precision that
products may drop to, and the inputs are any mix of fp32, bf16 and fp16. The forest ops then give fp32.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest.backends.gates import HARD_GATES

Autocast = torch.dtype | None


class Call(NamedTuple):
    """A forest call as means over each head's trees. Per-tree outputs are heads of one tree each."""

    rows: int
    heads: int
    trees: int
    depth: int
    outputs: int
    gate: int


class ForestCall(NamedTuple):
    """Of any of the forest ops. Only `rows` and `features` can be zero."""

    rows: int
    features: int  # 0 where the caller brings logits
    heads: int
    trees: int  # per head
    depth: int
    outputs: int  # 1 in leaf_reach and leaf_index
    gate: int
    per_tree: bool
    autocast: Autocast

    def as_means(self) -> Call:
        if self.per_tree:
            return Call(self.rows, self.heads * self.trees, 1, self.depth, self.outputs, self.gate)
        return Call(self.rows, self.heads, self.trees, self.depth, self.outputs, self.gate)


class AxisCall(NamedTuple):
    """Any size but `trees`, `width` and `outputs` can be zero."""

    rows: int
    features: int
    trees: int
    splits: int  # in all trees
    words: int  # in the table of categories
    depth: int
    width: int  # of a leaf
    outputs: int
    autocast: Autocast

    def sizes(self) -> tuple[int, ...]:
        return self[:-1]


class EntmaxCall(NamedTuple):
    """Any size but `length` can be zero."""

    rows: int
    length: int
    columns: int
    power: int  # 1 for sparsemax, 2 for 1.5-entmax
    autocast: Autocast


class PartitionCall(NamedTuple):
    rows: int
    groups: int


class PermuteCall(NamedTuple):
    rows: int
    row_bytes: int


class AllocateCall(NamedTuple):
    rows: int
    slots: int
    links: int
    features: int


class GroupedCall(NamedTuple):
    """Any size but `groups` can be zero."""

    rows: int
    groups: int
    inputs: int
    outputs: int
    autocast: Autocast


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def depth_of(leaves: int) -> int:
    return int(leaves).bit_length() - 1


def forest_call(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    leaves: Tensor,
    tree_weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: Autocast,
) -> ForestCall:
    (rows, features), (*heads, trees, count, outputs) = x.shape, leaves.shape
    return ForestCall(
        rows, features, heads[0] if heads else 1, trees, depth_of(count), outputs, gate, per_tree, autocast
    )


def logits_call(
    logits: Tensor, leaves: Tensor, tree_weights: Tensor | None, gate: int, per_tree: bool, autocast: Autocast
) -> ForestCall:
    trees, count, outputs = leaves.shape
    return ForestCall(logits.shape[0], 0, 1, trees, depth_of(count), outputs, gate, per_tree, autocast)


def reach_call(logits: Tensor, gate: int, autocast: Autocast) -> ForestCall:
    rows, trees, nodes = logits.shape
    return ForestCall(rows, 0, 1, trees, depth_of(nodes + 1), 1, gate, False, autocast)


def splits_call(x: Tensor, weight: Tensor, bias: Tensor | None, autocast: Autocast) -> ForestCall:
    trees, nodes, features = weight.shape
    return ForestCall(x.shape[0], features, 1, trees, depth_of(nodes + 1), 1, HARD_GATES[0], False, autocast)


def axis_call(
    x: Tensor,
    threshold: Tensor,
    sharpness: Tensor | None,
    leaves: Tensor,
    splits: Tensor,
    spans: Tensor,
    categories: Tensor,
    depth: int,
    last_column: int,
    autocast: Autocast,
) -> AxisCall:
    """Kernels check the tables' entries, and rely on this for their sizes."""
    (rows, features), (count,), (all_leaves, width), (words,) = x.shape, threshold.shape, leaves.shape, categories.shape
    if (
        (splits.shape, spans.shape) != ((count, 6), (all_leaves - count, 3))
        or not splits.dtype == spans.dtype == categories.dtype == torch.int32
        or not x.device == spans.device == categories.device
        or min(depth, last_column) < 0
    ):
        raise ValueError("the tables of `trees` are malformed: make them with axis_trees, and do not change them")
    return AxisCall(
        rows, features, all_leaves - count, count, words, min(depth, count), width, last_column + width, autocast
    )


def entmax_call(scores: Tensor, power: int, autocast: Autocast) -> EntmaxCall:
    rows, length, columns = scores.shape
    return EntmaxCall(rows, length, columns, power, autocast)


def partition_call(groups: Tensor, count: int) -> PartitionCall:
    return PartitionCall(groups.shape[0], count)


def permute_call(rows: Tensor, order: Tensor, inverse: Tensor) -> PermuteCall:
    count = rows.shape[0]
    return PermuteCall(count, rows.nbytes // count if count else 0)


def allocate_call(x: Tensor, links: Tensor) -> AllocateCall:
    rows, slots, features = x.shape
    return AllocateCall(rows, slots, links.shape[1], features)


def grouped_call(rows: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, autocast: Autocast) -> GroupedCall:
    groups, outputs, inputs = weight.shape
    return GroupedCall(rows.shape[0], groups, inputs, outputs, autocast)


def output_dtype(first: Tensor, autocast: Autocast) -> torch.dtype:
    return first.dtype if autocast is None else torch.float32


def output_shape(rows: Tensor, leaves: Tensor, per_tree: bool) -> tuple[int, ...]:
    shape = leaves.shape
    return (rows.shape[0], *shape[: -2 if per_tree else -3], shape[-1])


def empty_output(rows: Tensor, leaves: Tensor, per_tree: bool, autocast: Autocast) -> Tensor:
    return rows.new_empty(output_shape(rows, leaves, per_tree), dtype=output_dtype(rows, autocast))


def empty_reach(logits: Tensor, autocast: Autocast) -> Tensor:
    return logits.new_empty((*logits.shape[:-1], logits.shape[-1] + 1), dtype=output_dtype(logits, autocast))


def empty_index(x: Tensor, weight: Tensor) -> Tensor:
    return x.new_empty((x.shape[0], weight.shape[0]), dtype=torch.int64)
