"""Two kinds of softmax that give exact zeros."""

import math

from torch import Tensor

from neuroforest.backends import operations
from neuroforest.backends.shapes import output_dtype
from neuroforest.ops.checks import check_floats
from neuroforest.ops.dispatch import Op

_entmax = Op(
    operations.ENTMAX,
    "neuroforest::entmax",
    "Tensor scores, int power, ScalarType? autocast",
    fake=lambda scores, power, autocast: scores.new_empty(scores.shape, dtype=output_dtype(scores, autocast)),
)


def _normalise(scores: Tensor, dim: int, power: int) -> Tensor:
    autocast, shape = check_floats(("scores",), (scores,)), scores.shape
    if isinstance(dim, bool) or not isinstance(dim, int):
        raise TypeError(f"dim must be an int, got {dim!r}")
    if not -len(shape) <= dim < len(shape):
        raise ValueError(f"dim must name an axis of scores, of shape {list(shape)}, got {dim}")
    dim %= len(shape)
    if shape[dim] == 0:
        raise ValueError(f"scores must have at least one entry along dim {dim}, got shape {list(shape)}")
    folded = scores.reshape(math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]))
    return _entmax((folded,), power, autocast).reshape(shape)


def sparsemax(scores: Tensor, dim: int = -1) -> Tensor:
    """`relu(scores - t)`, with t such that it sums to one along `dim`. A score of -inf is left out."""
    return _normalise(scores, dim, 1)


def entmax15(scores: Tensor, dim: int = -1) -> Tensor:
    """`relu(scores / 2 - t)**2`, with t such that it sums to one along `dim`. A score of -inf is left out."""
    return _normalise(scores, dim, 2)
