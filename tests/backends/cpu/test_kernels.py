"""Every build of the CPU kernels, on sizes that straddle their vectors, tiles, chunks and strategies."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroforest.backends.gates import GATES
from tests.backends.cpu.strategies import strategies_of
from tests.ops.forest.cases import OPS, Case

pytestmark = pytest.mark.usefixtures("each_build")
DTYPES = (torch.float32, torch.float64)


def cases(**sizes):
    options = {
        "op": st.sampled_from(OPS),
        "heads": st.sampled_from([0, 0, 2]),
        "gate": st.sampled_from(GATES),
        "bias": st.booleans(),
        "weighted": st.booleans(),
        "per_tree": st.booleans(),
        "dtype": st.sampled_from(DTYPES),
    }
    return st.builds(Case, **options | {name: st.sampled_from(values) for name, values in sizes.items()})


def check_with_inference(case):
    inputs = case.inputs()
    case.check("cpu", inputs)
    case.assert_near({"out": case(inputs)}, case.exact(inputs))


@settings(max_examples=60)
@given(
    cases(
        rows=[7, 16, 17, 33, 63, 64, 65, 130],
        features=[0, 3, 15, 16, 17, 49, 64, 65],
        trees=[1, 2, 9, 35],
        depth=[1, 2, 3, 4, 5],
        outputs=[1, 3, 7, 16, 33],
    )
)
def test_rows_across_lanes(case):
    check_with_inference(case)


@settings(max_examples=60)
@given(
    cases(
        rows=[1, 2, 3, 5],
        features=[0, 1, 5, 17, 200],
        trees=[1, 7, 15, 16, 17, 33],
        depth=[1, 3, 4, 7],
        outputs=[1, 2, 9, 70],
    )
)
def test_few_rows(case):
    check_with_inference(case)


@pytest.mark.usefixtures("poisoned_memory")
@pytest.mark.parametrize("depth", range(3, 11))
def test_factored_oblivious_trees(depth):
    """Every width that is interleaved, in whole and ragged groups of trees and blocks of rows."""
    for outputs in {11 - depth, min(depth + 5, 10) if depth < 6 else 1}:
        for dtype, per_tree in zip(DTYPES * 2, (True, False, False, True)):
            gate = GATES[(depth + per_tree) % len(GATES)]
            case = Case("oblivious_forest", 11, 0, 31, depth, outputs, 0, gate, True, depth % 2, per_tree, dtype)
            with strategies_of() as used:
                case.check("cpu")
            assert used == {"factored"}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("rows", [1, 530])
@pytest.mark.parametrize("wanted", [None, ["logits"], ["leaves"], ["tree_weights"]], ids=str)
def test_factored_trees_in_chunks_and_threads(threads, rows, wanted):
    torch.set_num_threads(threads)
    case = Case("oblivious_forest", rows, trees=47, depth=4, outputs=3, weighted=True, per_tree=wanted == ["leaves"])
    with strategies_of() as used:
        case.check("cpu", wanted=wanted)
    assert used == {"factored"}


@pytest.mark.parametrize(
    "case",
    [
        Case(rows=257, features=129, outputs=130, trees=2, depth=3),
        Case(rows=20, features=265, outputs=270, trees=2, depth=2, per_tree=True),
        Case(rows=70, features=3, outputs=2, trees=2, depth=9),
        Case(rows=600, features=40, outputs=2, trees=30, depth=6),
        Case(rows=17, features=2, outputs=1, trees=1, depth=15),
        Case(rows=300, features=9, outputs=2, trees=3, depth=7, gate="hard"),
        Case("oblivious_forest", rows=17, outputs=1, trees=2, depth=13),
    ],
    ids=["terms in chunks", "lines in chunks", "tall tile", "wide tile", "narrow tile", "one path", "deep oblivious"],
)
def test_large_sizes(case):
    check_with_inference(case)


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("wanted", ["x", "weight", "bias", "leaves", "tree_weights"])
def test_one_gradient_alone(rows, wanted):
    Case(rows=rows, trees=16, weighted=True).check("cpu", wanted=[wanted])


@pytest.mark.parametrize("rows", [2, 19])
@pytest.mark.parametrize("gate", GATES)
def test_unused_lanes_and_fresh_memory_never_reach_a_result(rows, gate, poisoned_memory):
    for op in OPS:
        check_with_inference(Case(op, rows=rows, features=19, trees=15, heads=2, gate=gate, weighted=True))


@pytest.mark.parametrize("dtype", DTYPES)
def test_sigmoid_keeps_small_probabilities(dtype):
    logits = torch.linspace(-60, 60, 4001, dtype=dtype)[:, None, None]
    reach = Case("leaf_reach")({"logits": logits})
    exact = torch.cat([logits, -logits], -1).double().sigmoid()
    assert ((reach - exact) / exact).abs().max() < 32 * torch.finfo(dtype).eps


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("gate", GATES)
def test_nan_stays_in_its_row(rows, gate):
    case = Case(rows=rows, trees=16, depth=6, gate=gate)
    inputs = case.inputs()
    inputs["x"][1, 0] = torch.nan
    spoiled = torch.arange(rows)[:, None] == 1
    results = case.results(inputs)
    for found in (case(inputs), results["out"], results["x"]):
        assert torch.equal(found.isnan(), spoiled.expand_as(found))
