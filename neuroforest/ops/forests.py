"""The soft-forest ops. Nodes are breadth-first, and a gate is the probability of going left."""

import torch
from torch import Tensor

from neuroforest.backends import operations
from neuroforest.backends.gates import gate_number
from neuroforest.backends.shapes import depth_of, empty_index, empty_output, empty_reach
from neuroforest.ops.batches import as_batch, as_rows
from neuroforest.ops.checks import MAX_DEPTH, check_floats, check_shape
from neuroforest.ops.dispatch import Op

_OPTIONAL = ("bias", "tree_weights")
_LEAF_COUNTS = tuple(2**depth for depth in range(1, MAX_DEPTH + 1))
_MIXING = "Tensor leaves, Tensor? tree_weights, int gate, bool per_tree, ScalarType? autocast"
_LOGITS_ARGUMENTS = f"Tensor logits, {_MIXING}"
FOREST_ARGUMENTS = f"Tensor x, Tensor weight, Tensor? bias, {_MIXING}"


def _fake_mix(
    rows: Tensor,
    leaves: Tensor,
    weights: Tensor | None,
    gate: int,
    per_tree: bool,
    autocast: torch.dtype | None,
) -> Tensor:
    return empty_output(rows, leaves, per_tree, autocast)


_forest = Op(
    operations.FOREST,
    "neuroforest::forest",
    FOREST_ARGUMENTS,
    fake=lambda x, weight, bias, *rest: _fake_mix(x, *rest),
)
_from_logits = Op(
    operations.FOREST_FROM_LOGITS,
    "neuroforest::forest_from_logits",
    _LOGITS_ARGUMENTS,
    fake=_fake_mix,
)
_oblivious = Op(
    operations.OBLIVIOUS_FOREST,
    "neuroforest::oblivious_forest",
    _LOGITS_ARGUMENTS,
    fake=_fake_mix,
)
_leaf_reach = Op(
    operations.LEAF_REACH,
    "neuroforest::leaf_reach",
    "Tensor logits, int gate, ScalarType? autocast",
    fake=lambda logits, gate, autocast: empty_reach(logits, autocast),
)
_leaf_index = Op(
    operations.LEAF_INDEX,
    "neuroforest::leaf_index",
    "Tensor x, Tensor weight, Tensor? bias, ScalarType? autocast",
    fake=lambda x, weight, bias, autocast: empty_index(x, weight),
)


def _is_leaf_count(count: int) -> bool:
    # Comparisons, unlike bit tricks, also work on the compiler's symbolic sizes.
    for allowed in _LEAF_COUNTS:  # noqa: SIM110 - any() costs the host more
        if count == allowed:
            return True
    return False


def _check_leaves(leaves: Tensor, allow_heads: bool) -> int:
    """Returns the number of leaves in a tree."""
    shape = leaves.shape
    if len(shape) != 3 and not (allow_heads and len(shape) == 4):
        heads = " or [heads, trees, 2**depth, outputs]" if allow_heads else ""
        raise ValueError(f"leaves must have shape [trees, 2**depth, outputs]{heads}, got {list(shape)}")
    if not _is_leaf_count(shape[-2]):
        raise ValueError(f"leaves must have 2**depth rows per tree, depth 1 to {MAX_DEPTH}, got {shape[-2]}")
    if leaves.numel() == 0:
        raise ValueError(f"leaves must have at least one head, tree and output, got shape {list(shape)}")
    return shape[-2]


def _check_splits(x: Tensor, weight: Tensor, bias: Tensor | None, nodes: tuple[int, ...]) -> torch.Size:
    """Returns the batch dimensions."""
    x_shape = x.shape
    if not x_shape:
        raise ValueError("x must have shape [..., features], got a scalar")
    check_shape("weight", weight, (*nodes, x_shape[-1]), "[trees, leaves - 1, features of x]")
    if bias is not None:
        check_shape("bias", bias, nodes, "[trees, leaves - 1]")
    return x_shape[:-1]


def check_forest(
    x: Tensor, weight: Tensor, bias: Tensor | None, leaves: Tensor, tree_weights: Tensor | None
) -> tuple[torch.dtype | None, torch.Size]:
    """Returns autocast's dtype and the batch dimensions."""
    names = ("x", "weight", "bias", "leaves", "tree_weights")
    autocast = check_floats(names, (x, weight, bias, leaves, tree_weights), _OPTIONAL)
    return autocast, _check_splits(x, weight, bias, (*leaves.shape[:-2], _check_leaves(leaves, allow_heads=True) - 1))


def check_trees(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[torch.dtype | None, torch.Size]:
    """`check_forest` where there are no leaves."""
    autocast = check_floats(("x", "weight", "bias"), (x, weight, bias), _OPTIONAL)
    nodes = weight.shape[:-1]
    if len(nodes) not in (2, 3) or 0 in nodes or not _is_leaf_count(nodes[-1] + 1):
        raise ValueError(
            "weight must have shape [trees, 2**depth - 1, features] or [heads, trees, 2**depth - 1, features], "
            f"with at least one tree and depth 1 to {MAX_DEPTH}, got {list(weight.shape)}"
        )
    return autocast, _check_splits(x, weight, bias, nodes)


def _weight_rows(tree_weights: Tensor | None, batch: torch.Size, leaves: Tensor) -> Tensor | None:
    if tree_weights is None:
        return None
    trees = leaves.shape[:-2]
    full, given = (*batch, *trees), tree_weights.shape
    if given != full:
        fits = len(trees) <= len(given) <= len(full) and given[-len(trees) :] == trees
        if not fits or any(size != 1 and size != wanted for size, wanted in zip(given[::-1], full[::-1])):
            raise ValueError(
                f"tree_weights must have shape {list(full)}, or broadcast to it over the batch, got {list(given)}"
            )
        tree_weights = tree_weights.expand(full)
    return as_rows(tree_weights, batch)


def forest(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    leaves: Tensor,
    *,
    gate: str = "sigmoid",
    tree_weights: Tensor | None = None,
    per_tree: bool = False,
) -> Tensor:
    """The mean output of T soft trees with affine splits, L leaves each. Every floating input gets a gradient.

    A leading axis H on `weight`, `bias` and `leaves` runs H forests at once and gives [..., H, C].

    Args:
        x: [..., F]
        weight: [T, L-1, F], nodes breadth-first. A node's logit is x . weight + bias.
        bias: [T, L-1] or None
        leaves: [T, L, C], from left to right, with L = 2**depth and a depth of 1 to 16
        gate: what turns a logit into the probability of going left: "sigmoid", "smoothstep", "entmoid15",
            "sparsemoid", "hard" or "hard_softsign"
        tree_weights: [..., T], or [..., H, T] with heads. Multiplies each tree's output. The batch dimensions may be
            left out or be 1.
        per_tree: keep the terms of the mean, undivided, and give [..., T, C]

    Returns:
        [..., C]
    """
    autocast, batch = check_forest(x, weight, bias, leaves, tree_weights)
    tensors = (as_rows(x, batch), weight, bias, leaves, _weight_rows(tree_weights, batch, leaves))
    return as_batch(_forest(tensors, gate_number(gate), bool(per_tree), autocast), batch)


def _mix_logits(
    oblivious: bool, logits: Tensor, leaves: Tensor, gate: str, tree_weights: Tensor | None, per_tree: bool
) -> Tensor:
    autocast = check_floats(("logits", "leaves", "tree_weights"), (logits, leaves, tree_weights), _OPTIONAL)
    count = _check_leaves(leaves, allow_heads=False)
    op, width, meaning = (
        (_oblivious, depth_of(count), "depth") if oblivious else (_from_logits, count - 1, "leaves - 1")
    )
    batch = logits.shape[:-2]
    check_shape("logits", logits, (*batch, leaves.shape[0], width), f"[..., trees, {meaning}]")
    tensors = (as_rows(logits, batch), leaves, _weight_rows(tree_weights, batch, leaves))
    return as_batch(op(tensors, gate_number(gate), bool(per_tree), autocast), batch)


def forest_from_logits(
    logits: Tensor,
    leaves: Tensor,
    *,
    gate: str = "sigmoid",
    tree_weights: Tensor | None = None,
    per_tree: bool = False,
) -> Tensor:
    """`forest` for splits of your own, with the same keywords.

    Args:
        logits: [..., T, L-1], nodes breadth-first
        leaves: [T, L, C]

    Returns:
        [..., C]
    """
    return _mix_logits(False, logits, leaves, gate, tree_weights, per_tree)


def oblivious_forest(
    logits: Tensor,
    leaves: Tensor,
    *,
    gate: str = "sigmoid",
    tree_weights: Tensor | None = None,
    per_tree: bool = False,
) -> Tensor:
    """Trees in which all nodes on a level share one split. The keywords are those of `forest`.

    Args:
        logits: [..., T, D], one for each level, root first
        leaves: [T, 2**D, C], from left to right, so the root decides the highest bit of a leaf's number

    Returns:
        [..., C]
    """
    return _mix_logits(True, logits, leaves, gate, tree_weights, per_tree)


def leaf_reach(logits: Tensor, *, gate: str = "sigmoid") -> Tensor:
    """The probability of reaching each leaf: logits [..., T, L-1] give [..., T, L]."""
    autocast = check_floats(("logits",), (logits,))
    if logits.dim() < 2 or logits.shape[-2] == 0 or not _is_leaf_count(logits.shape[-1] + 1):
        raise ValueError(
            f"logits must have shape [..., trees, 2**depth - 1], with at least one tree and depth 1 to {MAX_DEPTH}, "
            f"got {list(logits.shape)}"
        )
    batch = logits.shape[:-2]
    return as_batch(_leaf_reach((as_rows(logits, batch),), gate_number(gate), autocast), batch)


def leaf_index(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The leaf that each row reaches in each tree, going left where a logit is above 0: int64 [..., T].

    The arguments are those of `forest`, and heads give [..., H, T]. Leaves count from the left. A NaN logit goes right.
    It reads D nodes per row and tree, has no gradient, and keeps its inputs' precision under autocast.
    """
    autocast, batch = check_trees(x, weight, bias)
    nodes = weight.shape[:-1]
    if len(nodes) == 3:
        return leaf_index(x, weight.flatten(0, 1), bias if bias is None else bias.flatten(0, 1)).unflatten(
            -1, nodes[:2]
        )
    if torch.is_grad_enabled() or torch.jit.is_tracing():  # a trace is checked against another under no_grad
        x, weight, bias = x.detach(), weight.detach(), bias if bias is None else bias.detach()
    return as_batch(_leaf_index((as_rows(x, batch), weight, bias), autocast), batch)
