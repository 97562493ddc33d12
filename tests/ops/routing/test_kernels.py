"""What only some kernels meet: other cards and instruction sets, threads, and the ways that work is cut up."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from neuroforest import ops, use_backend
from neuroforest.backends.cpu import runtime
from tests.emulator import AMPERE, HOPPER, SMALL, TURING, emulated_cuda
from tests.ops.routing.checks import check_grouped_linear, groups_of


@pytest.mark.emulator
@pytest.mark.parametrize("card", [HOPPER._replace(reverse=True), AMPERE, SMALL, TURING], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_other_cards_and_thread_orders(card, dtype):
    with emulated_cuda(card), use_backend("cuda"):
        check_grouped_linear("cpu", [70, 0, 3], 100, 72, dtype)


@pytest.mark.emulator
@pytest.mark.parametrize("rows", [3000, 140_000], ids=["short stretches", "long stretches"])
def test_the_sort_with_threads_in_reverse(rows):
    groups = torch.randint(7, (rows,))
    with emulated_cuda(AMPERE), use_backend("cuda"):
        assert torch.equal(ops.partition(groups, 7).order, groups.argsort(stable=True))


@pytest.fixture
def tf32_allowed():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    yield
    matmul.fp32_precision = before


@pytest.mark.emulator
def test_allowing_tf32_takes_two_planes(tf32_allowed):
    rows, weight = torch.randn(9, 40), torch.randn(1, 7, 40)
    with emulated_cuda(), use_backend("cuda"):
        out = ops.grouped_linear(rows, weight, None, ops.partition(torch.zeros(9, dtype=torch.int64), 1))
    exact = rows.double() @ weight[0].double().T
    assert 1e-6 < (out - exact).norm() / exact.norm() < 2e-5


@settings(max_examples=5)
@example([256, 256, 0, 257])
@example([1, 511, 513])
@example([4300, 0, 300, 4400, 600])  # more pieces than a thread adds at once
@given(st.lists(st.sampled_from([0, 1, 63, 128, 255, 256, 257, 520]), min_size=1, max_size=4))
def test_pieces_cover_every_row_once(target, sizes):
    check_grouped_linear(target.device, sizes, 2, 3, torch.float64)


@pytest.mark.parametrize("wanted", ["weight", "bias"])
def test_one_parameter_gradient_of_a_long_group(target, wanted):
    shapes = {"rows": (600, 3), "weight": (2, 4, 3), "bias": (2, 4)}
    tensors = {name: torch.randn(shape, device=target.device) for name, shape in shapes.items()}
    tensors[wanted].requires_grad_()
    part = ops.partition(groups_of([20, 580]).to(target.device), 2)
    grad = torch.randn(600, 4, device=target.device)
    (found,) = torch.autograd.grad(ops.grouped_linear(*tensors.values(), part), tensors[wanted], grad)
    pairs = zip(grad.split([20, 580]), tensors["rows"].split([20, 580]))
    expected = torch.stack([own.T @ rows if wanted == "weight" else own.sum(0) for own, rows in pairs])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", runtime.SUPPORTED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_instruction_set_past_one_task(name, dtype):
    with runtime.use_instruction_set(name), use_backend("cpu"):
        check_grouped_linear("cpu", [2, 0, 270, 17], 261, 530, dtype)


@pytest.mark.parametrize("has_bias", [True, False])
def test_torchs_bf16_products(has_bias):
    with patch("torch.cpu._is_avx512_bf16_supported", return_value=True), use_backend("cpu"):
        check_grouped_linear("cpu", [3, 0, 40, 0], 130, 127, torch.bfloat16, has_bias)


def test_cpu_results_do_not_depend_on_the_threads():
    x, weight = torch.randn(900, 300, requires_grad=True), torch.randn(5, 40, 300, requires_grad=True)
    part, before = ops.partition(torch.randint(5, (900,)), 5), torch.get_num_threads()

    def step(threads):
        torch.set_num_threads(threads)
        out = ops.grouped_linear(ops.sub_batch(x, part), weight, None, part)
        return out, *torch.autograd.grad(out, (x, weight), out)

    try:
        torch.testing.assert_close(step(3), step(1), rtol=0, atol=0)
    finally:
        torch.set_num_threads(before)
