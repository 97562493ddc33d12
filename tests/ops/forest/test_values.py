"""Every back end against the reference in fp64: values and gradients, on shapes around every tile and tier edge."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroforest.backends.gates import GATES, HARD_GATES
from tests.ops.forest.cases import OPS, Case

# Beside each SIMD width, the 64-row tile, the fused kernel's widths and the limits on outputs.
ROWS = (7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127, 129, 200)
FEATURES = (1, 2, 7, 15, 16, 17, 47, 48, 79, 80, 111, 112, 143, 144, 207, 208, 271, 272, 300)
OUTPUTS = (1, 2, 3, 4, 5, 8, 15, 16, 17, 32, 33, 70)
TREES = (1, 2, 3, 4, 5, 8, 9, 17, 31, 32, 33, 65)


def examples(target):
    """Fewer where a call is slow, or compiles a kernel."""
    return 15 if target.backend == "triton" else 30 if target.simulated else 100


@st.composite
def cases(draw, op, target):
    slots = 512 if target.simulated else 8192
    depth = draw(st.integers(1, slots.bit_length() - 2))
    heads = draw(st.sampled_from((0, 0, 1, 2, 3))) if op == "forest" else 0
    return Case(
        op,
        rows=draw(st.sampled_from(ROWS)),
        features=draw(st.sampled_from(FEATURES)),
        trees=draw(st.sampled_from([t for t in TREES if t == 1 or max(1, heads) * t << depth <= slots])),
        depth=depth,
        outputs=draw(st.sampled_from(OUTPUTS)),
        heads=heads,
        gate=draw(st.sampled_from(GATES)),
        bias=draw(st.booleans()),
        weighted=draw(st.booleans()),
        per_tree=draw(st.booleans()),
        dtype=draw(st.sampled_from(target.dtypes)),
    )


@pytest.mark.broad
@pytest.mark.parametrize("op", OPS)
def test_random_calls_equal_the_reference(target, op):
    @settings(max_examples=examples(target) * (2 if op == "forest" else 1))
    @given(cases(op, target))
    def check(case):
        case.check(target.device)

    check()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("depth", [7, 12, 13, 16])
def test_deep_trees(target, op, depth):
    if depth > 13 and target.backend == "triton" and target.simulated:
        pytest.skip("too slow in the interpreter")
    if depth > 13 and target.backend == "reference":
        pytest.skip("its sums are torch's own, which lose digits over 65,536 terms")
    dtype = torch.float64 if depth > 13 and target.simulated else torch.float32  # fp64 skips the slow tensor cores
    Case(op, rows=3, features=3, trees=1 + (depth < 12), depth=depth, weighted=True, dtype=dtype).check(target.device)


@pytest.mark.parametrize("rows", [1, 2, 3, 5])
@pytest.mark.parametrize("op", OPS)
def test_tiny_batches(target, op, rows):
    Case(op, rows=rows, features=19, trees=5, depth=5, outputs=3, heads=2, weighted=True).check(target.device)


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("op", OPS)
def test_every_gate_in_fp64(target, op, gate):
    Case(op, gate=gate, weighted=True, per_tree=True, dtype=torch.float64).check(target.device)


def test_no_features_leaves_the_bias(target):
    Case(features=0).check(target.device)


@pytest.mark.parametrize("outputs", [2, 20])
@pytest.mark.parametrize("depth", [3, 7])
@pytest.mark.parametrize("op", OPS[:3])
def test_each_gradient_alone(target, op, depth, outputs):
    case = Case(op, rows=5, trees=2, depth=depth, outputs=outputs, weighted=True)
    for name in case.inputs():
        case.check(target.device, wanted=[name])


@pytest.mark.parametrize("op", OPS[:3])
def test_one_path_inference_equals_the_hard_forest(target, op):
    @settings(max_examples=examples(target) // 3)
    @given(cases(op, target), st.sampled_from([GATES[number] for number in HARD_GATES]))
    def check(case, gate):
        case = replace(case, gate=gate)
        inputs = case.inputs(target.device)
        out = case(inputs)
        assert out.dtype == case.dtype
        case.assert_near({"out": out}, case.exact(inputs))

    check()
