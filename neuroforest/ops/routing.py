"""Ops that send each row of a batch its own way. None of them waits for the device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest.backends import operations
from neuroforest.backends.routing import empty_allocation, empty_partition, split_partition
from neuroforest.ops.checks import check_floats, check_shape, check_tensor
from neuroforest.ops.dispatch import Op
from neuroforest.ops.indices import as_indices, checked_group_count


class Partition(NamedTuple):
    """A batch sorted by group, as `partition` gives it. All three tensors are int64.

    Attributes:
        order: [B]. Group g holds the rows `order[offsets[g]:offsets[g + 1]]`, in the batch's order.
        offsets: [groups + 1]
        position: [B], where each row of the batch went: the inverse of `order`
    """

    order: Tensor
    offsets: Tensor
    position: Tensor


def _fake_linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, autocast: torch.dtype | None
) -> Tensor:
    return rows.new_empty((rows.shape[0], weight.shape[1]), dtype=autocast or rows.dtype)


_partition = Op(
    operations.PARTITION,
    "neuroforest::partition",
    "Tensor groups, SymInt count",
    fake=empty_partition,
)
_permute = Op(
    operations.PERMUTE_ROWS,
    "neuroforest::permute_rows",
    "Tensor rows, Tensor index, Tensor inverse",
    fake=lambda rows, order, inverse: rows.new_empty(rows.shape),
)
_allocate = Op(
    operations.ALLOCATE_BATCH,
    "neuroforest::allocate_batch",
    "Tensor x, Tensor links",
    fake=empty_allocation,
)
_linear = Op(
    operations.GROUPED_LINEAR,
    "neuroforest::grouped_linear",
    "Tensor rows, Tensor weight, Tensor? bias, Tensor offsets, ScalarType? autocast",
    fake=_fake_linear,
)


def _check_partition(part: Partition, name: str, rows: Tensor) -> None:
    if not isinstance(part, Partition):
        raise TypeError(f"part must come from ops.partition, got {type(part).__name__}")
    device = rows.device
    for index in part:
        if index.dtype != torch.int64 or index.dim() != 1 or index.device != device:
            raise ValueError(f"part must hold 1-D int64 tensors on the device of {name}, {device}")
    if not rows.shape[:1] == part.order.shape == part.position.shape:
        raise ValueError(f"{name} must have the {part.order.shape[0]} rows of part, got shape {list(rows.shape)}")


def partition(groups: Tensor, count: int) -> Partition:
    """Sort a batch by group, keeping the order within each.

    Args:
        groups: [B] integers from 0 to count - 1, or booleans for two groups
        count: the number of groups, at most 65,536. A group may be empty.
    """
    count = checked_group_count(count)
    groups = as_indices("groups", groups)
    if groups.dim() != 1:
        raise ValueError(f"groups must have shape [rows], got {list(groups.shape)}")
    order, position, offsets = split_partition(_partition((groups,), count), count)
    return Partition(order, offsets, position)


def sub_batch(x: Tensor, part: Partition) -> Tensor:
    """The rows of x [B, ...], of any dtype, group after group: `x[part.order]`."""
    check_tensor("x", x)
    _check_partition(part, "x", x)
    return _permute((x, part.order, part.position))


def join_batch(rows: Tensor, part: Partition) -> Tensor:
    """Undo `sub_batch`: put rows [B, ...] back in the batch's order, as `rows[part.position]` does."""
    check_tensor("rows", rows)
    _check_partition(part, "rows", rows)
    return _permute((rows, part.position, part.order))


def grouped_linear(rows: Tensor, weight: Tensor, bias: Tensor | None, part: Partition) -> Tensor:
    """F.linear with each group's own parameters.

    Args:
        rows: [B, ..., in], group after group as `sub_batch` gives them
        weight: [G, out, in]
        bias: [G, out] or None
        part: from `partition`, with G groups. An empty group's gradient is exact zeros.

    Returns:
        [B, ..., out], in the order of `rows`
    """
    autocast = check_floats(("rows", "weight", "bias"), (rows, weight, bias), ("bias",))
    _check_partition(part, "rows", rows)
    if rows.dim() < 2 or weight.dim() != 3:
        raise ValueError(
            f"rows must have shape [rows, ..., in] and weight [groups, out, in], got {list(rows.shape)} "
            f"and {list(weight.shape)}"
        )
    groups, outputs, inputs = part.offsets.shape[0] - 1, weight.shape[1], rows.shape[-1]
    checked_group_count(groups, "the number of groups")
    check_shape("weight", weight, (groups, outputs, inputs), "[groups of part, out, features of rows]")
    if bias is not None:
        check_shape("bias", bias, (groups, outputs), "[groups of part, out]")
    if rows.dim() == 2:
        return _linear((rows, weight, bias, part.offsets), autocast)
    offsets = part.offsets * math.prod(rows.shape[1:-1])
    return _linear((rows.flatten(0, -2), weight, bias, offsets), autocast).reshape(*rows.shape[:-1], outputs)


def allocate_batch(x: Tensor, links: Tensor) -> Tensor:
    """Give each sample its own wiring: `out[b, m] = x[b, links[b, m]]`, or zeros where the link is -1.

    Args:
        x: [..., N, F]
        links: [..., M] integers from -1 to N - 1. They may repeat.

    Returns:
        [..., M, F]
    """
    check_floats(("x",), (x,))
    links = as_indices("links", links, x.device)
    if x.dim() < 2 or links.dim() == 0 or links.shape[:-1] != x.shape[:-2]:
        raise ValueError(
            f"x must have shape [..., slots, features] and links [..., links] with the same leading sizes, "
            f"got {list(x.shape)} and {list(links.shape)}"
        )
    if x.dim() == 3:
        return _allocate((x, links))
    batch = math.prod(x.shape[:-2])
    out = _allocate((x.reshape(batch, *x.shape[-2:]), links.reshape(batch, links.shape[-1])))
    return out.reshape(*links.shape, x.shape[-1])
