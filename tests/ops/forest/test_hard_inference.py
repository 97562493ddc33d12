"""On a GPU, hard trees with no gradient take one path or a dense tier. Both must give the result of one path."""

from unittest.mock import patch

import pytest
import torch

from neuroforest import ops
from neuroforest.backends.gpu import forest
from neuroforest.backends.gpu.one_path import one_path_is_cheaper
from neuroforest.backends.shapes import Call
from tests.ops.forest.cases import Case
from tests.targets import target_fixture

target = target_fixture("cuda", "triton", "emulator", "interpreter")


def taking(route):
    return patch.object(forest, "one_path_is_cheaper", return_value=route == "one path")


@pytest.mark.parametrize("features", [0, 7, 10, 36, 136])
def test_one_path_with_loads_of_every_width(target, features):
    for dtype in target.dtypes:
        case = Case(features=features, heads=2, depth=4, gate="hard", weighted=True, dtype=dtype)
        inputs = case.inputs(target.device)
        with taking("one path"):
            case.assert_near({"out": case(inputs)}, case.exact(inputs))


@pytest.mark.parametrize("route", ["one path", "dense"])
@pytest.mark.parametrize(
    "case",
    [
        Case(gate="hard", heads=2, weighted=True),
        Case(gate="hard", per_tree=True, bias=False, dtype=torch.float16),
        Case(gate="hard_softsign", trees=2, depth=7),
        Case(gate="hard", outputs=70, dtype=torch.float64),
    ],
    ids=["heads", "per tree", "deep", "staged"],
)
def test_a_row_sees_only_what_it_visits(target, route, case):
    inputs = case.inputs(target.device)
    x, weight, _, leaves, _ = inputs.values()
    x[:, 0] = 1
    weight[..., 0, 0] = 64  # every row goes left at the root,
    weight[..., 0, 1:] = 0
    expected = case.exact(inputs)["out"]
    weight[..., 2, 1] = torch.nan  # and so never meets its right child or the last leaves
    leaves[..., -2:, 0] = torch.tensor([torch.inf, torch.nan])
    x[4, 2] = torch.nan
    with taking(route):
        out = case(inputs)
    others = torch.arange(case.rows, device=target.device) != 4
    assert out[4].isnan().all()
    case.assert_near({"out": out[others]}, {"out": expected[others]})


@pytest.mark.parametrize("route", ["one path", "dense"])
def test_what_a_row_visits_reaches_its_output(target, route):
    x = torch.tensor([[2.0], [0.5], [-1.0]], device=target.device)
    weight = torch.tensor([[[1.0], [1.0], [torch.nan]]], device=target.device)
    bias = torch.tensor([[0.0, -1.0, 0.0]], device=target.device)
    leaves = torch.tensor([[[3.0], [-torch.inf], [5.0], [6.0]]], device=target.device)
    with taking(route), torch.autocast(target.device, torch.float16):
        out = ops.forest(x.half(), weight, bias, leaves, gate="hard")
    torch.testing.assert_close(out.flatten().cpu(), torch.tensor([3, -torch.inf, torch.nan]), equal_nan=True)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_shallow_trees_are_dense_and_deep_ones_take_one_path(dtype, fused):
    def cheaper(depth):
        return one_path_is_cheaper(64, Call(1, 1, 1, depth, 2, 0), dtype, fused)

    assert [cheaper(depth) for depth in (1, 4, 9, 16)] == [False, False, True, True]
