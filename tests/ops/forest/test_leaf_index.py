"""`leaf_index` on every back end, against the reach of a hard gate."""

import pytest
import torch

from neuroforest import nn, ops, use_backend
from tests.ops.forest.cases import Case


def splits(case, device):
    inputs = case.inputs(device)
    return inputs["x"], inputs["weight"], inputs["bias"]


def by_reach(x, weight, bias):
    logits = torch.einsum("bf,...nf->b...n", x.double(), weight.double()) + (0 if bias is None else bias.double())
    with use_backend("reference"):
        return ops.leaf_reach(logits, gate="hard").argmax(-1)


@pytest.mark.parametrize(
    "sizes",
    [
        {"rows": 1, "trees": 1, "depth": 1},
        {"rows": 1, "trees": 1, "depth": 12, "features": 24},
        {"rows": 70, "trees": 3, "depth": 5, "features": 37, "bias": False},
        {"rows": 259, "trees": 2, "heads": 2, "features": 16},
        {"features": 0},
        {"rows": 0},
    ],
    ids=str,
)
def test_it_is_the_leaf_that_a_hard_gate_reaches(target, sizes):
    for dtype in target.dtypes:
        inputs = splits(Case(gate="hard", dtype=dtype, **sizes), target.device)
        torch.testing.assert_close(ops.leaf_index(*inputs), by_reach(*inputs), rtol=0, atol=0)


def test_zero_and_nan_go_right(target):
    x = torch.tensor([[1.0], [0.0], [-1.0], [torch.nan], [torch.inf]], device=target.device)
    weight = torch.tensor([[[1.0], [-1.0], [-1.0]]], device=target.device)
    assert ops.leaf_index(x, weight).tolist() == [[1], [3], [2], [3], [1]]


def test_autocast_costs_no_digits(target):
    x = torch.tensor([[1.0]], device=target.device, dtype=torch.float16)
    weight = torch.tensor([[[1 + 2**-20]]], device=target.device)
    with torch.autocast(target.device, torch.float16):
        assert ops.leaf_index(x, weight, -torch.ones(1, 1, device=target.device)).item() == 0


def test_one_row_through_wide_16_bit_splits():
    inputs = splits(Case(rows=1, trees=1, depth=13, features=256, gate="hard", dtype=torch.bfloat16), "cpu")
    assert torch.equal(ops.leaf_index(*inputs), by_reach(*inputs))


@pytest.mark.parametrize("rows", [1, 2, 301])
def test_threads_share_rows_or_trees(rows, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(5)
    inputs = splits(Case(rows=rows, trees=3001 // rows, depth=4, gate="hard"), "cpu")
    assert torch.equal(ops.leaf_index(*inputs), by_reach(*inputs))


@pytest.mark.parametrize(
    ("x", "weight", "bias", "name"),
    [
        ((), (2, 3, 4), None, "x"),
        ((5, 4), (3, 4), None, "weight"),
        ((5, 4), (2, 4, 4), None, "weight"),
        ((5, 4), (0, 3, 4), None, "weight"),
        ((5, 4), (2, 3, 5), None, "weight"),
        ((5, 4), (2, 3, 4), (3,), "bias"),
    ],
)
def test_wrong_shapes_are_named(x, weight, bias, name):
    with pytest.raises(ValueError, match=f"^{name} must have shape"):
        ops.leaf_index(torch.zeros(x), torch.zeros(weight), bias and torch.zeros(bias))


def test_the_layer_ignores_masked_features():
    forest = nn.NeuralForest(6, 2, trees=4, depth=3, gate="hard", features_per_tree=2)
    torch.nn.init.normal_(forest.weight)
    x = torch.randn(3, 5, 6)
    assert torch.equal(forest.leaf_index(x), forest.leaf_reach(x).argmax(-1))
