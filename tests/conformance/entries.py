"""Every public op, as the conformance suite sees it. A new op joins by adding one entry."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from neuroforest import ops
from neuroforest.ops.products import grouped_matmul

ROWS = "rows"


@dataclass(frozen=True)
class Integers:
    """An integer argument with values from `low` up to but not including `high`."""

    shape: tuple
    low: int
    high: int


@dataclass(frozen=True)
class Entry:
    call: Callable  # tensors -> one tensor
    shapes: tuple  # of the tensors, with ROWS first in those that have a row per sample
    ops: tuple  # the public ops that it covers
    autocast_output: object = torch.float32  # "lower" follows autocast as F.linear does; "same" ignores it
    by_row: bool = True  # output row b depends on input row b alone
    leading_dimensions: bool = True  # any number of them may stand for ROWS
    true_gradient: bool = True  # false for a surrogate, which finite differences cannot confirm

    def has_rows(self, index):
        shape = self.shapes[index]
        return (shape.shape if isinstance(shape, Integers) else shape)[0] == ROWS

    def inputs(self, device, rows=6, dtype=torch.float32):
        def make(shape):
            if isinstance(shape, Integers):
                return torch.randint(shape.low, shape.high, sized(shape.shape)).to(device)
            return torch.randn(sized(shape)).to(device, dtype).requires_grad_()

        def sized(shape):
            return [rows if size == ROWS else size for size in shape]

        return [make(shape) for shape in self.shapes]


def _routed_matmul(x, weight, groups):
    part = ops.partition(groups, 4)
    return ops.join_batch(grouped_matmul(ops.sub_batch(x, part), weight, part.offsets), part)


def _routed(x, weight, bias, groups):
    part = ops.partition(groups, 4)
    return ops.join_batch(ops.grouped_linear(ops.sub_batch(x, part), weight, bias, part), part)


# A chain of depth 3, a lone leaf and a stump, in no order.
_AXIS_TREES = ops.axis_trees(
    feature=[2, 0, 1, 2],
    children=[[-3, -1], [-7, 3], [-2, -5], [0, -4]],
    roots=[1, -6, 2],
    gap_left=[True, False, False, True],
    columns=[0, 1, 1],
)


def _axis_trees_on(device):
    """Rebuilt from lists, so that the tables are as fake as the inputs."""
    return ops.AxisTrees(*(make(device) for make in _AXIS_MAKERS))


def _maker(field):
    if not isinstance(field, torch.Tensor):
        return lambda device: field
    values, flat, dtype, shape = field.tolist(), field.flatten().tolist(), field.dtype, field.shape

    def make(device):
        if device.type != "cuda" or torch.compiler.is_compiling() or not torch.cuda.is_current_stream_capturing():
            return torch.tensor(values, dtype=dtype, device=device)
        table = torch.empty(shape, dtype=dtype, device=device)  # a CUDA graph's capture forbids a copy from the host
        for entry, value in zip(table.view(-1), flat):
            entry.fill_(value)
        return table

    return make


_AXIS_MAKERS = [_maker(field) for field in _AXIS_TREES]


def _soft_axis(x, threshold, sharpness, leaves):
    return ops.axis_forest(x, _axis_trees_on(x.device), threshold, sharpness, leaves)


def _hard_axis(x, leaves):
    trees, threshold = _axis_trees_on(x.device), torch.zeros(4, dtype=leaves.dtype, device=x.device)
    out = ops.axis_forest(x, trees, threshold, None, leaves)
    return out * (x.square() + 1) + ops.axis_leaf_index(x, trees, threshold)


def _mass_both_ways(x, weight, bias, leaves):
    out, mass = ops.forest_and_mass(x, weight, bias, leaves)
    return out + (mass[0, :2] - ops.leaf_mass(x, weight, bias)[1, 2:4]).to(out.dtype) / 16


ENTRIES = {
    "forest": Entry(ops.forest, ((ROWS, 5), (3, 7, 5), (3, 7), (3, 8, 2)), ("forest",)),
    "forest_heads": Entry(
        lambda x, weight, leaves, weights: ops.forest(x, weight, None, leaves, tree_weights=weights, per_tree=True),
        ((ROWS, 3), (2, 2, 3, 3), (2, 2, 4, 17), (ROWS, 2, 2)),
        ("forest",),
    ),
    "forest_from_logits": Entry(
        lambda logits, leaves, weights: ops.forest_from_logits(logits, leaves, tree_weights=weights, gate="entmoid15"),
        ((ROWS, 3, 7), (3, 8, 2), (ROWS, 3)),
        ("forest_from_logits",),
    ),
    "hard_forest": Entry(
        lambda logits, leaves: ops.forest_from_logits(logits, leaves, gate="hard"),
        ((ROWS, 3, 7), (3, 8, 2)),
        ("forest_from_logits",),
        true_gradient=False,
    ),
    "oblivious_forest": Entry(ops.oblivious_forest, ((ROWS, 2, 3), (2, 8, 3)), ("oblivious_forest",)),
    "leaf_reach": Entry(ops.leaf_reach, ((ROWS, 2, 7),), ("leaf_reach",)),
    "leaf_index": Entry(
        lambda x, weight, bias, leaves: ops.forest(
            x, weight, bias, leaves, tree_weights=ops.leaf_index(x, weight, bias).to(leaves.dtype) / 4
        ),
        ((ROWS, 5), (2, 3, 5), (2, 3), (2, 4, 2)),
        ("leaf_index",),
    ),
    "axis_forest": Entry(_soft_axis, ((ROWS, 3), (4,), (4,), (7, 2)), ("axis_forest", "axis_trees")),
    "hard_axis_forest": Entry(_hard_axis, ((ROWS, 3), (7, 2)), ("axis_forest", "axis_leaf_index")),
    "leaf_mass": Entry(
        _mass_both_ways,
        ((ROWS, 5), (3, 7, 5), (3, 7), (3, 8, 2)),
        ("forest_and_mass", "leaf_mass"),
        by_row=False,
    ),
    "entmax15": Entry(ops.entmax15, ((ROWS, 5),), ("entmax15",)),
    "sparsemax": Entry(lambda scores: ops.sparsemax(scores, -2), ((ROWS, 4, 3),), ("sparsemax",)),
    "routed_linear": Entry(
        _routed,
        ((ROWS, 5), (4, 3, 5), (4, 3), Integers((ROWS,), 0, 3)),
        ("partition", "sub_batch", "grouped_linear", "join_batch"),
        autocast_output="lower",
        leading_dimensions=False,
    ),
    "routed_matmul": Entry(
        _routed_matmul,
        ((ROWS, 5), (4, 5, 3), Integers((ROWS,), 0, 3)),
        (),
        autocast_output="lower",
        leading_dimensions=False,
    ),
    "allocate_batch": Entry(
        ops.allocate_batch, ((ROWS, 4, 3), Integers((ROWS, 5), -1, 4)), ("allocate_batch",), autocast_output="same"
    ),
    "dirac": Entry(
        lambda condition: ops.dirac(condition, alpha=1.0),
        ((ROWS, 3),),
        ("dirac",),
        autocast_output="same",
        true_gradient=False,
    ),
    "information_gain": Entry(
        lambda logits, weights, labels, nodes: ops.information_gain(
            logits.softmax(-1), labels, nodes, count=3, classes=2, weights=weights.exp(), balance=0.3
        ),
        ((ROWS, 2), (ROWS,), Integers((ROWS,), 0, 2), Integers((ROWS,), 0, 2)),
        ("information_gain",),
        by_row=False,
        leading_dimensions=False,
    ),
}
