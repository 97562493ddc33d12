"""axis_forest and axis_leaf_index beside a recursion over the trees."""

import math

import pytest
import torch

from neuroforest import ops, use_backend
from neuroforest.backends.checking.compare import errors
from neuroforest.backends.cpu import runtime
from tests.ops.axis.cases import op_of, random_case, step
from tests.ops.routing.checks import need

TOLERANCES = {torch.float64: 1e-12, torch.float32: 3e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}
SHAPES = {
    "usual": {},
    "one row": {"rows": 1},
    "few plain rows": {"rows": 3, "plain": True, "splits": 90, "width": 1},
    "few rows of several groves": {"rows": 2, "trees": 200, "splits": 1100, "width": 1, "columns": 1},
    "several tiles": {"rows": 300, "width": 1},
    "plain": {"rows": 130, "plain": True, "width": 1, "columns": 1},
    "wide leaves": {"width": 19, "columns": 1},
    "wide x": {"features": 200, "trees": 2},
    "deep": {"trees": 1, "splits": 300, "depth": 70, "rows": 9},
    "mostly lone leaves": {"trees": 12, "splits": 3},
}


def assert_near(found, expected, dtype):
    assert len(found) == len(expected)
    for ours, exact in zip(found, expected):
        assert max(errors(ours, exact)) <= TOLERANCES[dtype]


def hardened(values, is_hard):
    return [*values[:2], None, values[3]] if is_hard else values


@pytest.mark.parametrize("is_hard", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_output_and_gradients_equal_the_recursion(target, shape, is_hard):
    forest, values = random_case(**SHAPES[shape])
    values = hardened(values, is_hard)
    expected = step(forest.by_recursion, values)
    for dtype in target.dtypes if shape == "usual" else [torch.float32]:
        assert_near(step(op_of(forest, target.device), values, dtype, target.device), expected, dtype)


@pytest.mark.cpu
@pytest.mark.parametrize("isa", runtime.SUPPORTED)
@pytest.mark.parametrize("is_hard", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        {"rows": 2, "trees": 300, "splits": 20_000, "depth": 12},
        {"rows": 100, "trees": 900, "splits": 2500, "width": 1},  # shared by trees
        {"rows": 20_011, "trees": 5, "splits": 40},  # shared by rows
        {"rows": 700, "trees": 2, "splits": 23_000, "depth": 50, "width": 1},  # too large to sweep
    ],
)
def test_every_instruction_set_on_three_threads(isa, is_hard, shape):
    forest, values = random_case(**shape)
    values, call, threads = hardened(values, is_hard), op_of(forest), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        with use_backend("cpu" if shape["splits"] * shape["rows"] > 1e6 else "reference"):
            expected = step(call, values)
        torch.set_num_threads(3)
        with use_backend("cpu"), runtime.use_instruction_set(isa):
            for dtype in (torch.float32, torch.float64):
                found = step(call, values, dtype)
                assert_near(found, expected, dtype)
                assert all(map(torch.equal, found, step(call, values, dtype)))
    finally:
        torch.set_num_threads(threads)


def test_leaf_index_counts_from_the_left_of_each_tree(target):
    trees = ops.axis_trees([0, 1], [[1, -1], [-4, -2]], [-3, 0]).to(target.device)
    x = torch.tensor([[0, 2], [1, 2.5], [1.5, 0], [math.nan, 0]], device=target.device)
    index = ops.axis_leaf_index(x, trees, torch.tensor([1.0, 2.0], device=target.device))
    assert index.dtype == torch.int64
    assert index.tolist() == [[0, 0], [0, 1], [0, 2], [0, 2]]


def test_leaf_index_stays_exact_in_16_bits(target):
    need(target, torch.bfloat16)
    forest, (x, threshold, *_) = random_case(trees=1, splits=900, depth=30)
    trees, x, threshold = forest.packed().to(target.device), x.to(target.device), threshold.to(target.device)
    exact = ops.axis_leaf_index(x, trees, threshold)
    assert exact.max() > 256
    assert torch.equal(ops.axis_leaf_index(x.bfloat16(), trees, threshold.bfloat16()), exact)


def test_a_forest_of_lone_leaves_needs_no_features(target):
    trees, empty = ops.axis_trees([], [], [-2, -1]).to(target.device), torch.zeros(0, device=target.device)
    leaves = torch.tensor([[1.0], [2.0]], device=target.device, requires_grad=True)
    out = ops.axis_forest(empty.view(6, 0), trees, empty, empty, leaves)
    out.sum().backward()
    assert out.tolist() == [[3]] * 6
    assert leaves.grad.tolist() == [[6], [6]]


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("sharpness", [None, math.inf])
def test_the_number_just_below_zero_is_not_zero(target, rows, sharpness):
    """That threshold is how `x < 0` is written."""
    device = target.device
    threshold = torch.nextafter(torch.zeros(1), -torch.ones(1)).to(device)
    sharpness = sharpness and torch.tensor([sharpness], device=device)
    trees, leaves = ops.axis_trees([0], [[-1, -2]], [0]).to(device), torch.tensor([[1.0], [2.0]], device=device)
    assert ops.axis_forest(torch.zeros(rows, 1, device=device), trees, threshold, sharpness, leaves).eq(2).all()


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("broken", [1, 2])
def test_a_nan_parameter_shows_in_the_output(target, rows, broken):
    forest, values = random_case(rows=rows, plain=True, columns=1)
    values[broken][0] = math.nan
    assert op_of(forest, target.device)(*(value.to(target.device) for value in values)).isnan().all()


@pytest.mark.cpu
@pytest.mark.parametrize("is_hard", [False, True])
def test_a_gradient_keeps_its_digits_over_a_million_rows(is_hard):
    trees, leaves = ops.axis_trees([0], [[-1, -2]], [0]), torch.zeros(2, 1, requires_grad=True)
    out = ops.axis_forest(torch.zeros(10**6, 1), trees, torch.ones(1), None if is_hard else torch.ones(1), leaves)
    out.backward(torch.full_like(out, 0.1))
    assert leaves.grad.sum().item() == pytest.approx(1e5, rel=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 2])
def test_the_largest_numbers_give_the_sharpness_no_gradient(target, dtype, width):
    """`nan_to_num` leaves them in place of infinities."""
    need(target, dtype)
    forest, (x, threshold, sharpness, leaves) = random_case(plain=True, width=width)
    x, threshold, far = x.to(dtype), threshold.to(dtype), torch.finfo(dtype).max / 4
    x[:4], x[4:8], threshold[::7] = far, -far, -far / 2
    values = [x, threshold, sharpness, leaves]
    found = step(op_of(forest, target.device), values, dtype, target.device)
    assert_near([tensor.cpu() for tensor in found], step(forest.by_recursion, values), dtype)
