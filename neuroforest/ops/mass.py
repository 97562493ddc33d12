"""How many rows reach each leaf of a forest, found without holding every row's reach."""

import math

from torch import Tensor

from neuroforest.backends import operations
from neuroforest.backends.gates import gate_number
from neuroforest.backends.shapes import output_shape
from neuroforest.backends.tensors import cast, wide_dtype
from neuroforest.ops.batches import as_batch, as_rows
from neuroforest.ops.dispatch import Op
from neuroforest.ops.forests import FOREST_ARGUMENTS, check_forest, check_trees, forest


def _fake(x: Tensor, weight: Tensor, bias: Tensor | None, leaves: Tensor, *rest: object) -> Tensor:
    _, _, per_tree, _ = rest
    return x.new_empty(math.prod(leaves.shape[:-1]) + math.prod(output_shape(x, leaves, bool(per_tree))))


_forest_and_mass = Op(
    operations.FOREST_AND_MASS,
    "neuroforest::forest_and_mass",
    FOREST_ARGUMENTS,
    fake=_fake,
)


def leaf_mass(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gate: str = "sigmoid") -> Tensor:
    """Each leaf's reach, summed over the rows of x, in fp32 or wider: [T, L], or [H, T, L] with heads.

    The arguments are those of `forest`. It is differentiable, and takes no more memory than `forest`.
    """
    _, batch = check_trees(x, weight, bias)
    wide, places = wide_dtype(x), (*weight.shape[:-2], weight.shape[-2] + 1)
    rows = cast(as_rows(x, batch), wide)
    tensors = (rows, cast(weight, wide), cast(bias, wide), rows.new_empty((*places, 0)), None)
    return _forest_and_mass(tensors, gate_number(gate), False, None).view(places)


def forest_and_mass(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    leaves: Tensor,
    *,
    gate: str = "sigmoid",
    tree_weights: Tensor | None = None,
    per_tree: bool = False,
) -> tuple[Tensor, Tensor]:
    """`forest` and `leaf_mass`. In fp32 and fp64, with no autocast or tree weights, they share their passes."""
    autocast, batch = check_forest(x, weight, bias, leaves, tree_weights)
    if autocast is not None or x.dtype != wide_dtype(x) or tree_weights is not None:
        out = forest(x, weight, bias, leaves, gate=gate, tree_weights=tree_weights, per_tree=per_tree)
        return out, leaf_mass(x, weight, bias, gate=gate)
    rows, places = as_rows(x, batch), leaves.shape[:-1]
    shape = output_shape(rows, leaves, per_tree)
    both = _forest_and_mass((rows, weight, bias, leaves, None), gate_number(gate), bool(per_tree), None)
    mass, out = both.split([math.prod(places), math.prod(shape)])
    # Copies, so that either can be changed in place.
    return as_batch(out.view(shape).clone(), batch), mass.view(places).clone()
