"""Deep hard trees train along their paths, with the dense tiers' values and gradients."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch

from neuroforest import use_backend
from neuroforest.backends import blocks
from neuroforest.backends.checking import first_use, survey
from neuroforest.backends.cuda import runtime
from neuroforest.backends.gates import HARD_GATES
from neuroforest.backends.gpu import forest
from neuroforest.backends.gpu.path_tier import paths_are_cheaper
from neuroforest.backends.shapes import Call
from neuroforest.backends.trace import tracing
from tests.emulator import HOPPER, emulated_cuda
from tests.ops.forest.cases import Case
from tests.targets import target_fixture

target = target_fixture("cuda", "emulator")


@contextmanager
def expecting_paths():
    """A trace sees one thread, and a GPU's backward pass has its own unless told otherwise."""
    with torch.autograd.set_multithreading_enabled(False), tracing(runtime.native) as trace:
        yield
    assert trace.tier == "one path, along paths"


@contextmanager
def along_paths():
    """At any depth. The check at first use would keep its verdict for the dense tiers' variants."""
    with (
        patch.object(forest, "paths_are_cheaper", return_value=True),
        patch.multiple(first_use, _trusted={}, is_switched_on=lambda _: False),
        expecting_paths(),
    ):
        yield


@pytest.mark.parametrize(
    "case",
    [
        Case(gate="hard", rows=1, trees=1, depth=1, outputs=1),
        Case(gate="hard", heads=2, depth=4, weighted=True),
        Case(gate="hard_softsign", rows=6, heads=2, per_tree=True, weighted=True, outputs=19),
        Case(gate="hard", rows=7, trees=2, depth=8, bias=False),
        Case(gate="hard", rows=5, trees=1, features=128, outputs=130),
        Case(gate="hard_softsign", rows=2, trees=11, depth=2),
        Case(gate="hard", features=0),
        Case(gate="hard", rows=211, trees=2, depth=3, weighted=True),
    ],
)
def test_values_and_gradients(target, case):
    with along_paths():
        case.check(target.device)


@pytest.mark.parametrize("features", [7, 10, 36, 72])
def test_loads_of_every_width(target, features):
    for dtype in target.dtypes:
        with along_paths():
            Case(gate="hard", rows=5, trees=2, features=features, weighted=True, dtype=dtype).check(target.device)


@pytest.mark.parametrize("wanted", ["x", "weight", "bias", "leaves", "tree_weights"])
def test_one_gradient_alone(target, wanted):
    with along_paths():
        Case(gate="hard", weighted=True).check(target.device, wanted=[wanted])


@pytest.mark.parametrize("rows", [32, 64, 97])
def test_every_row_on_one_path(target, rows):
    case = Case(gate="hard", rows=rows, trees=2)
    inputs = case.inputs(target.device)
    inputs["weight"] /= 64
    inputs["bias"] = torch.where(inputs["bias"] > 0, 1.0, -1.0)
    with along_paths():
        case.check(target.device, inputs)


def test_blocks_of_rows_under_autocast(target):
    case = Case(gate="hard", rows=40, weighted=True, dtype=torch.float16)
    inputs = case.inputs(target.device)
    exact = case.exact(inputs)
    inputs.update(weight=inputs["weight"].float(), x=inputs["x"].bfloat16().float(), bias=inputs["bias"].float())
    with along_paths(), patch.object(blocks, "BLOCK_ELEMENTS", 900), torch.autocast(target.device, torch.float16):
        case.assert_near(case.results(inputs), exact)


def test_a_nan_stays_in_its_row(target):
    case = Case(gate="hard", weighted=True)
    inputs = case.inputs(target.device)
    exact = case.exact(inputs)
    inputs["x"][0, 1] = torch.nan
    with along_paths():
        found = case.results(inputs)
    by_row = ["out", "x", "tree_weights"]
    assert all(found[name][0].isnan().all() for name in by_row)
    case.assert_near({name: found[name][1:] for name in by_row}, {name: exact[name][1:] for name in by_row})


@pytest.mark.emulator
def test_thread_order_changes_no_bit():
    case = Case(gate="hard", rows=70, weighted=True)
    runs = []
    for reverse in (False, True):
        with emulated_cuda(HOPPER._replace(reverse=reverse)), use_backend("cuda"), along_paths():
            runs.append(case.results(case.inputs()))
    torch.testing.assert_close(*runs, rtol=0, atol=0)


def test_deep_trees_take_paths_by_themselves(target):
    with expecting_paths():
        Case(gate="hard", rows=3, trees=1, depth=12).check(target.device)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("features", [1, 64, 4000])
def test_shallow_trees_stay_dense(features, dtype, fused):
    cheaper = [paths_are_cheaper(features, Call(1, 1, 1, depth, 2, 3), dtype, fused) for depth in range(1, 17)]
    assert cheaper == sorted(cheaper) and not any(cheaper[:7]) and cheaper[-1]


@pytest.mark.emulator
@pytest.mark.parametrize("dtype", survey.DTYPES)
def test_the_survey_trains_along_paths(dtype):
    items = survey.items(survey.TINY, (dtype,))
    *_, item = (item for item in items if item.trains and getattr(item.variant.call, "gate", None) in HARD_GATES)
    with emulated_cuda():
        finding = survey.examine(item, "cuda", torch.device("cpu"))
    assert finding.outcome.passed and finding.tier == "one path, along paths"
