"""What only the GPU kernels of axis_forest have: tiles and blocks of rows, parts of the trees, and their stacks."""

import math
from unittest.mock import patch

import pytest
import torch

from neuroforest import ops, use_backend
from neuroforest.backends.checking import first_use
from tests.backends.test_blocks import LargestTensor, small_blocks
from tests.emulator import AMPERE, HOPPER, TURING, emulated_cuda
from tests.ops.axis.cases import op_of, random_case, step
from tests.ops.axis.test_values import assert_near, hardened
from tests.targets import poisoned_memory, target_fixture

target = target_fixture("cuda", "triton", "emulator", "interpreter")
cuda = target_fixture("cuda", "emulator")
either_kind = pytest.mark.parametrize("is_hard", [False, True])


@pytest.fixture(autouse=True)
def unchecked():
    """These tests are the comparison, and Triton's interpreter is slow."""
    with patch.multiple(first_use, _trusted={}, is_switched_on=lambda _: False):
        yield


def check(forest, values, device="cpu", dtype=torch.float32):
    found = step(op_of(forest, device), values, dtype, device)
    assert_near(found, step(forest.by_recursion, values), dtype)
    return found


@either_kind
def test_many_blocks_give_the_same_result(target, is_hard):
    forest, values = random_case(rows=260, trees=2, splits=6)
    with small_blocks(100):
        check(forest, hardened(values, is_hard), target.device)


@pytest.mark.emulator
@either_kind
@pytest.mark.parametrize(
    "card, shape",
    [
        (HOPPER._replace(multiprocessors=132), {"rows": 5, "trees": 70, "splits": 150}),  # threads share the sums
        (HOPPER._replace(multiprocessors=1), {"rows": 700, "trees": 23, "splits": 60, "width": 9}),
        (AMPERE, {"rows": 128, "trees": 40, "splits": 60, "columns": 40, "width": 1}),
        (TURING, {"rows": 129, "trees": 3, "splits": 400, "depth": 60}),  # stacks in global memory
    ],
)
def test_other_cards_and_either_order_of_threads(card, shape, is_hard):
    forest, values = random_case(**shape)
    runs = []
    for reverse in (False, True):
        with emulated_cuda(card._replace(reverse=reverse)), use_backend("cuda"), poisoned_memory():
            runs.append(check(forest, hardened(values, is_hard)))
    assert all(map(torch.equal, *runs))


@pytest.mark.parametrize("side", [0, 1])
def test_a_chain_too_deep_for_shared_memory(cuda, side):
    depth = 500
    children = torch.stack([torch.arange(1, depth + 1), ~torch.arange(depth)], 1).roll(side, 1)
    children[-1, side] = ~depth
    trees = ops.axis_trees(torch.arange(depth) % 2, children, [0])
    x, sharpness = torch.linspace(-1, 1, 6).view(3, 2), torch.ones(depth)
    values = [x, torch.full((depth,), 6.0 - 12 * side), sharpness, torch.linspace(0, 1, depth + 1)[:, None]]

    def results(device):
        return step(lambda x, *rest: ops.axis_forest(x, trees.to(device), *rest), values, device=device)

    with use_backend("reference"):
        expected = results("cpu")
    assert_near(results(cuda.device), expected, torch.float64)


@pytest.mark.parametrize("wanted", range(4))
def test_one_gradient_alone(target, wanted):
    forest, values = random_case(trees=2, splits=5)
    expected = step(forest.by_recursion, values)[1 + wanted]
    given = [value.to(target.device) for value in values]

    def call(one):
        return op_of(forest, target.device)(*given[:wanted], one, *given[wanted + 1 :])

    assert_near(step(call, [values[wanted]], torch.float32, target.device)[1:], [expected], torch.float32)


def test_a_distant_row_adds_nothing_to_a_gradient(target):
    trees = ops.axis_trees([0], [[-1, -2]], [0]).to(target.device)
    values = [torch.tensor([[1e37], [-1e37]]), torch.zeros(1), torch.ones(1), torch.tensor([[1.0], [2.0]])]
    out, *grads, _ = step(lambda x, *rest: ops.axis_forest(x, trees, *rest), values, torch.float32, target.device)
    assert out.tolist() == [[2], [1]]
    assert not any(grad.any() for grad in grads)


@either_kind
def test_a_gradient_keeps_its_digits_over_many_rows(target, is_hard):
    rows, device = {"cuda": 20_000, "triton": 1000}[target.backend] if target.simulated else 10**6, target.device
    trees, leaves = ops.axis_trees([0], [[-1, -2]], [0]).to(device), torch.zeros(2, 1, device=device).requires_grad_()
    one = torch.ones(1, device=device)
    out = ops.axis_forest(torch.zeros(rows, 1, device=device), trees, one, None if is_hard else one, leaves)
    out.backward(torch.full_like(out, 0.1))
    assert leaves.grad.sum().item() == pytest.approx(rows / 10, rel=1e-6)


@either_kind
def test_rows_by_nodes_are_never_held(cuda, is_hard):
    forest, values = random_case(rows=1024, features=2, trees=2, splits=400, depth=30, width=1, plain=True)
    with small_blocks(8192), LargestTensor() as largest:
        step(op_of(forest, cuda.device), hardened(values, is_hard), torch.float32, cuda.device)
    assert largest.elements <= 8192 < 1024 * len(values[1]) / 20


@either_kind
def test_overwritten_tables_are_harmless(target, is_hard):
    """The tree before the one that is overwritten keeps its column. The sanitizers see what a crash would not."""
    good = ops.axis_trees(
        [0, 0, 1, 1], [[-1, -2], [2, 3], [-3, -4], [-5, -6]], [0, 1], categories={2: [1]}, columns=[0, 1]
    )
    x = torch.tensor([[0.0, 1.0], [2.0, 40.0], [math.nan, 1e9]])
    values = hardened([x, torch.ones(4), torch.ones(4), torch.arange(6.0)[:, None]], is_hard)
    entries = torch.tensor([-(1 << 31), -100, -1, 0, 1, 2, 3, 100, (1 << 31) - 1], dtype=torch.int32)
    generator = torch.Generator().manual_seed(0)

    def results(trees):
        trees = trees.to(target.device)
        return step(lambda x, *rest: ops.axis_forest(x, trees, *rest), values, torch.float32, target.device)

    def overwritten(table, kept):
        noise = entries[torch.randint(len(entries), table.shape, generator=generator)]
        noise[:kept] = table[:kept]
        return torch.where(torch.rand(table.shape, generator=generator) < 0.4, noise, table)

    expected = results(good)[0]
    for _ in range(6 if target.backend == "triton" and target.simulated else 100):
        trees = good._replace(splits=overwritten(good.splits, 1), categories=overwritten(good.categories, 0))
        assert torch.equal(results(trees)[0][:, 0], expected[:, 0])
        assert results(trees._replace(spans=overwritten(good.spans, 0), depth=1))[0].shape == expected.shape
