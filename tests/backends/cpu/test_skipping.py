"""Visiting only the nodes that rows reach gives the dense results, and is chosen only where few are reached."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroforest.backends.cpu.forest_kernel import Skipping, use_skipping
from neuroforest.backends.gates import GATES, gate_named
from tests.backends.cpu.strategies import strategies_of
from tests.ops.forest.cases import Case

SATURATING = [gate for gate in GATES if gate != "sigmoid"]
REACHED = {"reached nodes"}


def sharp_inputs(case, sharpness):
    """Logits that fp32 holds exactly, since a steep gate magnifies their rounding. Some fall on a gate's very edge."""
    inputs = case.inputs()
    inputs["x"] = (inputs["x"] * 4).round() / 4
    for name in ("weight", "bias") if case.bias else ("weight",):
        inputs[name] = (inputs[name] * sharpness * 8).round() / 8
    return inputs


def check_skipping(case, sharpness=4, wanted=None):
    inputs = sharp_inputs(case, sharpness)
    with use_skipping(Skipping.ALWAYS), strategies_of() as used:
        case.check("cpu", inputs, wanted)
        case.assert_near({"out": case(inputs)}, case.exact(inputs))
    assert used == REACHED


@pytest.mark.usefixtures("each_build", "poisoned_memory")
@settings(max_examples=60)
@given(
    st.builds(
        Case,
        rows=st.sampled_from([1, 2, 17, 33, 130]),
        features=st.sampled_from([0, 1, 3, 16, 18, 35, 64, 83]),
        trees=st.sampled_from([1, 2, 19]),
        depth=st.sampled_from([1, 2, 4, 6]),
        outputs=st.sampled_from([1, 2, 3, 16, 70]),
        heads=st.sampled_from([0, 2]),
        gate=st.sampled_from(SATURATING),
        bias=st.booleans(),
        weighted=st.booleans(),
        per_tree=st.booleans(),
        dtype=st.sampled_from([torch.float32, torch.float64]),
    ),
    st.sampled_from([1, 4]),
)
def test_it_equals_the_reference(case, sharpness):
    check_skipping(case, sharpness)


@pytest.mark.parametrize("gate", ["hard", "smoothstep"])
@pytest.mark.parametrize("wanted", ["x", "weight", "bias", "leaves", "tree_weights"])
def test_one_gradient_alone(gate, wanted):
    check_skipping(Case(rows=40, depth=5, gate=gate, weighted=True), wanted=[wanted])


@pytest.mark.parametrize("depth", [9, 16])
def test_whole_trees_overflow_the_lists_and_go_in_smaller_batches(depth):
    check_skipping(Case(rows=5000 >> depth | 3, trees=1, depth=depth, gate="entmoid15", dtype=torch.float64), 0.25)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "case",
    [
        Case(rows=300, trees=4, heads=2, depth=5, gate="smoothstep", weighted=True),
        Case(rows=200, trees=7, depth=7, gate="hard", per_tree=True),
        Case(rows=20_000, trees=1, depth=3, gate="hard"),
    ],
    ids=["heads", "per tree", "waves"],
)
def test_threads_repeat_bit_for_bit(case, threads):
    torch.set_num_threads(threads)
    check_skipping(case)
    with use_skipping(Skipping.ALWAYS):
        torch.testing.assert_close(*(case.results(sharp_inputs(case, 4)) for _ in range(2)), rtol=0, atol=0)


def test_a_long_sum_of_one_sign_keeps_its_digits():
    case = Case(rows=16_000, trees=3, depth=1, outputs=1, gate="hard")
    inputs = case.inputs()
    with use_skipping(Skipping.ALWAYS):
        (found,) = torch.autograd.grad(
            case(inputs | {"leaves": inputs["leaves"].requires_grad_()}).sum(), inputs["leaves"]
        )
    left = (inputs["x"] @ inputs["weight"][:, 0].T + inputs["bias"].T > 0).sum(0).double()
    torch.testing.assert_close(found[..., 0].double(), torch.stack([left, case.rows - left], 1) / 3, rtol=5e-6, atol=0)


@pytest.mark.parametrize("gate", ["hard", "smoothstep"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", ["x", "weight", "bias", "leaves", "tree_weights", "grad"])
def test_what_is_not_finite_spreads_as_in_a_dense_pass(gate, value, name):
    case = Case(rows=5, depth=7, gate=gate, weighted=True)
    inputs, grad = sharp_inputs(case, 16), torch.ones(case.rows, case.outputs)
    (inputs | {"grad": grad})[name].view(-1)[-1] = value
    wanted = [tensor.requires_grad_() for tensor in inputs.values()]

    def step(skipping):
        with use_skipping(skipping):
            out = case(inputs)
            return out, *torch.autograd.grad(out, wanted, grad)

    torch.testing.assert_close(step(Skipping.ALWAYS), step(Skipping.NEVER), equal_nan=True)


@pytest.mark.parametrize("gate", GATES)
def test_deep_sharp_trees_are_skipped_if_the_gate_saturates(gate):
    case = Case(rows=256, features=16, trees=4, depth=10, gate=gate)
    with strategies_of() as used:
        case.results(sharp_inputs(case, 32))
    assert used == (REACHED if gate in SATURATING else {"across rows"})
    with strategies_of() as used:
        case(sharp_inputs(case, 32))
    assert used == ({"one path"} if gate_named(gate).hard else REACHED if gate in SATURATING else {"across rows"})


@pytest.mark.parametrize("crowded", [slice(None), slice(128, None), slice(0, 256), slice(1, None, 2)], ids=str)
def test_rows_that_reach_every_leaf_keep_a_call_dense(crowded):
    case = Case(rows=512, features=16, trees=4, depth=9, gate="smoothstep", bias=False)
    inputs = sharp_inputs(case, 32)
    inputs["x"][crowded] = 0
    with strategies_of() as used:
        case.results(inputs)
    assert used == {"across rows"}
