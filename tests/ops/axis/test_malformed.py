"""What is not a set of trees is refused, and tables that were overwritten lead no kernel outside its tensors."""

from contextlib import suppress

import pytest
import torch

from neuroforest import ops
from tests.ops.axis.cases import random_case, step
from tests.targets import target_fixture

GOOD = {"feature": [0, 1], "children": [[1, -1], [-2, -3]], "roots": [0]}
kernels = target_fixture("cpu", "emulator")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"children": [[1, -1], [0, -3]]}, "split 0 is a child or root more than once"),
        ({"children": [[-1, -2], [1, -3]]}, "cycle"),
        ({"children": [[1, -1], [-1, -3]]}, "leaf 0 is a child or root more than once"),
        ({"children": [[2, -1], [-2, -3]]}, r"children\[0, 0\] must be from -3 to 1, got 2"),
        ({"children": [[1, -1], [-2, -4]]}, r"children\[1, 1\] must be from -3 to 1, got -4"),
        ({"children": [1, -1, -2, -3]}, r"children must have shape \[2, 2\]"),
        ({"roots": [1 << 40]}, r"roots\[0\]"),
        ({"roots": []}, "at least one tree"),
        ({"feature": [0, -1]}, r"feature\[1\]"),
        ({"feature": [0, 1 << 32]}, r"feature\[1\]"),
        ({"feature": [0.0, 1.5]}, "feature must hold integers"),
        ({"gap_left": [True]}, "gap_left must have shape"),
        ({"columns": [-1]}, r"columns\[0\]"),
        ({"categories": {2: [0]}}, "splits from 0 to 1"),
        ({"categories": {0.5: [0]}}, "splits from 0 to 1"),
        ({"categories": [[0]]}, "categories must map"),
        ({"categories": {1: 3}}, r"categories\[1\] must have shape"),
        ({"categories": {1: [False, False, True]}}, r"categories\[1\] must hold integers"),
        ({"categories": {1: {-1}}}, r"categories\[1\]"),
        ({"categories": {1: [1 << 24]}}, r"categories\[1\]"),
    ],
)
def test_malformed_trees_are_refused(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ops.axis_trees(**GOOD | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(4, 1)}, "with 2 or more"),
        ({"x": torch.zeros(())}, "x must have shape"),
        ({"threshold": torch.zeros(3)}, "threshold must have shape"),
        ({"sharpness": torch.zeros(1)}, "sharpness must have shape"),
        ({"leaves": torch.zeros(3)}, "leaves must have shape"),
        ({"leaves": torch.zeros(3, 0)}, "leaves must have shape"),
        ({"leaves": torch.zeros(3, 1).double()}, "leaves must have the dtype of x"),
        ({"trees": GOOD}, "must come from axis_trees"),
        ({"trees": ops.axis_trees(**GOOD).to("meta")}, "trees must be on the device of x"),
        ({"trees": ops.axis_trees(**GOOD)._replace(spans=torch.zeros(1, 2, dtype=torch.int32))}, "malformed"),
    ],
)
def test_arguments_that_do_not_fit_the_trees_are_named(change, message):
    good = {"x": torch.zeros(4, 2), "threshold": torch.zeros(2), "sharpness": None, "leaves": torch.zeros(3, 1)}
    with pytest.raises((ValueError, TypeError), match=message):
        ops.axis_forest(**good | {"trees": ops.axis_trees(**GOOD)} | change)


def test_numbering_that_is_already_depth_first_needs_no_gather():
    trees = ops.axis_trees([0, 1, 0], [[1, -3], [-1, -2], [-4, -5]], [0, 2])
    assert (trees.split_order, trees.leaf_order, trees.depth, trees.features) == (None, None, 2, 2)


@pytest.mark.parametrize("rows", [2, 130])
@pytest.mark.parametrize("is_hard", [False, True])
def test_overwritten_tables_are_refused_or_harmless(kernels, rows, is_hard):
    """The sanitizers see what a crash would not."""
    forest, (x, threshold, sharpness, leaves) = random_case(rows=rows, splits=12)
    good, values = forest.packed(), [x, threshold, None if is_hard else sharpness, leaves]
    calls = finished = 0
    for name in ("splits", "spans", "categories"):
        for place in range(0, getattr(good, name).numel(), 5):
            for entry in (-(1 << 31), -100, -1, 0, 3, 100, (1 << 31) - 1):
                table = getattr(good, name).clone()
                table.view(-1)[place] = entry
                trees = good._replace(**{name: table})
                calls += 1
                with suppress(IndexError):
                    step(lambda x, *rest, trees=trees: ops.axis_forest(x, trees, *rest), values, torch.float32)
                    finished += 1
    assert 0 < finished < calls if kernels.backend == "cpu" else finished == calls  # a GPU refuses nothing
