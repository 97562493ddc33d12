"""The structure of axis-aligned trees: checked once on the host, and packed as every back end reads it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Integers = NDArray[np.int64]

MAX_NODES = 1 << 30  # so that every number in the tables fits 32 bits
MAX_CATEGORY = (1 << 24) - 1  # fp32 holds no odd number above it
WORD_BITS = 32


class AxisTrees(NamedTuple):
    """What `axis_trees` returns. Splits are numbered depth first and leaves from the left, tree after tree.

    The int32 tables are those of csrc/axis_trees.h.
    """

    splits: Tensor  # [N, 6]: feature, left, right, slot, gap_left, and the offset in `categories` or -1
    spans: Tensor  # [T, 3]: first split, end split, first output column
    categories: Tensor  # for each categorical split, a count of words and then those words of a bit set
    features: int  # that x must have at least
    depth: int  # the most splits on a path
    last_column: int
    split_order: Tensor | None = None  # the caller's number for each split, unless it is the same
    leaf_order: Tensor | None = None

    def to(self, device: torch.device | str) -> AxisTrees:
        """The same trees, with their tables on `device`."""
        moved: list[Any] = [field.to(device) if isinstance(field, Tensor) else field for field in self]
        return AxisTrees(*moved)

    def in_groups(self, size: int, outputs: int) -> AxisTrees:
        """The same trees, with `outputs` columns of their own for each `size` of them in turn."""
        count = self.spans.shape[0]
        starts = torch.arange(count, device=self.spans.device, dtype=self.spans.dtype) // size * outputs
        spans = torch.cat([self.spans[:, :2], self.spans[:, 2:] + starts[:, None]], 1)
        return self._replace(spans=spans, last_column=self.last_column + (count - 1) // size * outputs)


def axis_trees(
    feature: Any,
    children: Any,
    roots: Any,
    gap_left: Any = None,
    categories: Mapping[int, Iterable[int]] | None = None,
    columns: Any = None,
) -> AxisTrees:
    """Check and pack T trees of any shape, with N splits and N + T leaves in all, for `axis_forest`.

    Splits and leaves are each numbered from 0 over all trees, in any order. The arguments are tensors, arrays or
    lists. The result is on the CPU, and `.to(device)` moves it.

    Args:
        feature: [N], the column of x that each split reads
        children: [N, 2], left and right: a split's number, or `~leaf`, so that -1 is leaf 0
        roots: [T], written as children are
        gap_left: [N], whether NaN goes left. By default it goes right.
        categories: `{split: ids}`. Such a split is hard, and sends x left if floor(x) is listed. Ids are below 2**24.
        columns: [T], the first output column that each tree adds to, by default 0. That gives a tree for each class,
            or several heads.
    """
    feature, roots = _integers("feature", feature), _integers("roots", roots)
    count, trees = len(feature), len(roots)
    if not trees or count + trees > MAX_NODES:
        raise ValueError(f"there must be at least one tree and at most {MAX_NODES} leaves, got {trees} trees")
    children = _integers("children", children, (count, 2))
    gap_left = np.zeros_like(feature) if gap_left is None else _integers("gap_left", gap_left, (count,))
    columns = np.zeros_like(roots) if columns is None else _integers("columns", columns, (trees,))
    _check_range("feature", feature, 0, MAX_NODES)
    _check_range("gap_left", gap_left, 0, 1)
    _check_range("columns", columns, 0, MAX_NODES)
    _check_range("children", children, -count - trees, count - 1)
    _check_range("roots", roots, -count - trees, count - 1)

    levels = _levels(children, roots)
    number, slot, starts = _depth_first(children, roots, levels)
    offsets, words = _bit_sets({} if categories is None else categories, count)
    split_order, leaf_order = _inverse(number[:count]), _inverse(~number[count:][::-1])
    splits = np.column_stack([feature, number[children], slot[:count], gap_left, offsets])[split_order]
    spans = np.column_stack([starts[:-1], starts[1:], columns])
    return AxisTrees(
        splits=_table(splits),
        spans=_table(spans),
        categories=_table(words),
        features=int(feature.max(initial=-1)) + 1,
        depth=len(levels),
        last_column=int(columns.max()),
        split_order=_unless_identity(split_order),
        leaf_order=_unless_identity(leaf_order),
    )


def _integers(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Integers:
    array = values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
    # Elsewhere a mask would be read as the numbers 0 and 1.
    if array.size and array.dtype.kind not in ("biu" if name == "gap_left" else "iu"):
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    shape = shape or (array.size,)
    if array.shape != shape and (array.size or all(shape)):
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(array.shape)}")
    return array.astype(np.int64).reshape(shape)


def _check_range(name: str, values: Integers, low: int, high: int) -> None:
    if len(wrong := np.argwhere((values < low) | (values > high))):
        raise ValueError(f"{name}{wrong[0].tolist()} must be from {low} to {high}, got {values[tuple(wrong[0])]}")


def _levels(children: Integers, roots: Integers) -> list[Integers]:
    """The splits on each level. Refuses whatever is not a set of trees."""
    named, times = np.unique(np.concatenate([children.ravel(), roots]), return_counts=True)
    if len(repeated := named[times > 1]):
        node = f"split {repeated[-1]}" if repeated[-1] >= 0 else f"leaf {~repeated[-1]}"
        raise ValueError(f"{node} is a child or root more than once, so these are not trees: is there a cycle?")
    levels, nodes = [], roots
    while len(splits := nodes[nodes >= 0]):
        levels.append(splits)
        nodes = children[splits].ravel()
    if unreached := len(children) - sum(map(len, levels)):
        raise ValueError(f"no root leads to {unreached} of the splits, because their children form a cycle")
    return levels


def _depth_first(children: Integers, roots: Integers, levels: list[Integers]) -> tuple[Integers, Integers, Integers]:
    """Each node's new number and its slot, and where each tree's splits start.

    Arrays over nodes hold the splits and then the leaves in reverse, so that a child indexes them as it is.
    """
    size, first_split, first_leaf, slot = np.zeros((4, 2 * len(children) + len(roots)), np.int64)
    for splits in reversed(levels):
        size[splits] = size[children[splits]].sum(1) + 1
    starts = np.concatenate([[0], size[roots].cumsum()])
    first_split[roots], first_leaf[roots] = starts[:-1], starts[:-1] + np.arange(len(roots))
    for level, splits in enumerate(levels, 1):
        left, right = children[splits].T
        first_split[left], first_split[right] = first_split[splits] + 1, first_split[splits] + 1 + size[left]
        first_leaf[left], first_leaf[right] = first_leaf[splits], first_leaf[splits] + 1 + size[left]
        slot[left], slot[right] = 2 * level, 2 * level + 1
    return np.where(size > 0, first_split, ~first_leaf), slot, starts


def _bit_sets(categories: Mapping[int, Iterable[int]], count: int) -> tuple[Integers, NDArray[np.int32]]:
    if not isinstance(categories, Mapping):
        raise TypeError(f"categories must map splits to lists of ids, got {type(categories).__name__}")
    offsets, pieces, used = np.full(count, -1), [np.zeros(0, np.uint32)], 0
    for split, listed in categories.items():
        if not isinstance(split, Integral) or not 0 <= split < count:
            raise ValueError(f"categories must have splits from 0 to {count - 1} as keys, got {split!r}")
        name = f"categories[{split}]"
        is_array = isinstance(listed, (Tensor, np.ndarray)) or not isinstance(listed, Iterable)
        members = _integers(name, listed if is_array else list(listed))
        _check_range(name, members, 0, MAX_CATEGORY)
        piece = np.zeros(members.max(initial=-1) // WORD_BITS + 2, np.uint32)
        piece[0] = len(piece) - 1
        np.bitwise_or.at(piece, members // WORD_BITS + 1, (1 << members % WORD_BITS).astype(np.uint32))
        offsets[int(split)], used = used, used + len(piece)
        if used > MAX_NODES:
            raise ValueError("the categories are too many or too large: number them from 0")
        pieces.append(piece)
    return offsets, np.concatenate(pieces).view(np.int32)


def _table(values: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.int32))


def _inverse(permutation: Integers) -> Integers:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def _unless_identity(order: Integers) -> Tensor | None:
    return None if np.array_equal(order, np.arange(len(order))) else torch.from_numpy(order)
