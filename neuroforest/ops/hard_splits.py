"""What trains a hard split: the indicator and the information gain of Xiao, arXiv:1712.05934.

Both are a few small torch calls, the same on every back end.
"""

import math

import torch
from torch import Tensor

from neuroforest.backends.settings import check_choice
from neuroforest.backends.tensors import wide_dtype, widened
from neuroforest.ops.checks import check_floats, check_shape
from neuroforest.ops.indices import as_indices

SURROGATES = ("own_branch", "even", "step")
PSEUDO_COUNT = 1e-3


def dirac(condition: Tensor, *, alpha: float = 1000.0, surrogate: str = "own_branch") -> Tensor:
    """Which side each row takes: [...] gives [..., 2], exactly (1, 0) where condition > 0 and (0, 1) elsewhere.

    Backward differentiates 1 - exp(-alpha |c|) instead. With k = alpha exp(-alpha |c|), left and right get

        surrogate      c > 0     c <= 0
        "own_branch"   k, 0      0, -k     a row exists only where it went
        "even"         k, k      -k, -k    the formula on both sides
        "step"         k, -k     k, -k     the sign repaired, so that a row can be drawn across
    """
    check_floats(("condition",), (condition,))
    check_choice("surrogate", surrogate, SURROGATES)
    if not 0 < alpha < math.inf:
        raise ValueError(f"alpha must be a positive number, got {alpha}")
    wide = widened(condition)[..., None]
    left = wide > 0
    sides = torch.cat([left, ~left], -1).to(wide.dtype)
    smooth = -torch.exp(-alpha * torch.where(left, wide, -wide))
    zero_with_slope = smooth - smooth.detach()
    if surrogate == "own_branch":
        zero_with_slope = zero_with_slope * sides
    elif surrogate == "step":
        zero_with_slope = zero_with_slope * (2 * sides - 1)
    return (sides + zero_with_slope).to(condition.dtype)


def _sum_by_cell(values: Tensor, cells: Tensor, count: int, classes: int) -> Tensor:
    """[..., K] gives [count, K, classes]. fp64 counts past 2^24 rows, and hides the order of a GPU's atomic adds."""
    width = values.shape[-1]
    wide = (values.float() if values.is_mps else values.double()).reshape(-1, width)
    sums = wide.new_zeros((count * classes, width)).scatter_add(0, cells.reshape(-1, 1).expand_as(wide), wide)
    return sums.to(wide_dtype(values)).view(count, classes, width).mT


def _negative_entropy(counts: Tensor) -> Tensor:
    """The sum of n ln p along the last axis."""
    smoothed = counts + PSEUDO_COUNT
    return (counts * (smoothed / smoothed.sum(-1, keepdim=True)).log()).sum(-1)


def information_gain(
    sides: Tensor,
    labels: Tensor,
    nodes: Tensor,
    *,
    count: int,
    classes: int,
    weights: Tensor | None = None,
    balance: float = 0.0,
) -> Tensor:
    """How well each of `count` nodes splits the rows that reach it: minus the label's entropy given the side.

    The label's entropy before the split, which no split can change, is left out, so a perfect split scores 0.
    So does a node without rows.

    Args:
        sides: [..., 2], each row's membership of the left and right side: `dirac`'s output, or probabilities
        labels: [...] classes from 0 to classes - 1
        nodes: [...] the node that each row is at, from 0 to count - 1
        weights: [...] how much each row counts, or None
        balance: adds this multiple of the entropy of the side, which favours even splits

    Returns:
        [count], in nats
    """
    autocast = check_floats(("sides", "weights"), (sides, weights), ("weights",))
    labels, nodes = as_indices("labels", labels, sides.device), as_indices("nodes", nodes, sides.device)
    check_shape("sides", sides, (*labels.shape, 2), "[*labels.shape, 2]")
    check_shape("nodes", nodes, labels.shape, "labels.shape")
    if count < 1 or classes < 1:
        raise ValueError(f"count and classes must be at least 1, got {count} and {classes}")

    sides_and_all = [widened(sides), torch.ones_like(sides[..., :1])]
    if weights is not None:
        check_shape("weights", weights, labels.shape, "labels.shape")
        sides_and_all = [values * weights[..., None] for values in sides_and_all]
    # A label out of range would land in another node's cell. The cell past the end is refused on every device.
    in_range = (labels == labels.clamp(0, classes - 1)) & (nodes == nodes.clamp(0, count - 1))
    cells = torch.where(in_range, nodes * classes + labels, count * classes)
    try:
        # One sum over both would be sliced in backward, which torch 2.11 fails to compile for the CPU.
        counts, reached = [_sum_by_cell(values, cells, count, classes) for values in sides_and_all]
    except RuntimeError as error:
        if "out of bounds" not in str(error):
            raise
        raise IndexError(f"labels must be from 0 to {classes - 1}, and nodes from 0 to {count - 1}") from None

    total = _negative_entropy(counts).sum(-1)
    if balance:
        total = total - balance * _negative_entropy(counts.sum(-1))
    rows = reached.sum((1, 2))
    gain = total / torch.where(rows > 0, rows, 1)
    return gain if autocast else gain.to(sides.dtype)
