"""The routing ops on every back end, against loops over groups and rows."""

import pytest
import torch
from torch.testing import assert_close

from neuroforest import ops
from tests.ops.routing.checks import TOLERANCES, assert_near, check_grouped_linear, need


@pytest.mark.parametrize(
    ("rows", "count", "used"),
    [
        (0, 3, 3),
        (1, 1, 1),
        (33, 2, 2),
        (700, 5, 1),
        (2500, 64, 50),
        (600, 256, 256),
        (600, 257, 257),
        (900, 65536, 65536),
    ],
)
def test_partition_is_a_stable_sort(target, rows, count, used):
    groups = count - 1 - torch.randint(used, (rows,))
    part = ops.partition(groups.to(target.device), count)
    order = sorted(range(rows), key=groups.tolist().__getitem__)
    assert part.order.tolist() == order
    assert part.position[order].tolist() == list(range(rows))
    assert part.offsets.tolist() == [0, *groups.bincount(minlength=count).cumsum(0).tolist()]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32])
def test_partition_takes_any_integers(target, dtype):
    part = ops.partition(torch.tensor([1, 0, 1, 0], dtype=dtype, device=target.device), 2)
    assert part.order.tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((), torch.int64),
        ((), torch.bool),
        ((0,), torch.float32),
        ((3,), torch.uint8),
        ((7,), torch.bfloat16),
        ((3, 5), torch.float32),
        ((32,), torch.float32),
        ((2,), torch.complex64),
        ((1100,), torch.float64),
    ],
)
def test_sub_batch_and_join_batch_move_rows_of_any_type(target, shape, dtype):
    groups = torch.randint(4, (37,), device=target.device)
    x = torch.randint(2 if dtype == torch.bool else 100, (37, *shape), device=target.device).to(dtype)
    part = ops.partition(groups, 5)
    rows = ops.sub_batch(x, part)
    assert torch.equal(rows, torch.cat([x[groups == group] for group in range(5)]))
    assert torch.equal(ops.join_batch(rows, part), x)


def test_rows_at_an_unaligned_address(target):
    part = ops.partition(torch.randint(2, (9,), device=target.device), 2)
    x = torch.randn(1 + 9 * 8, device=target.device)[1:].view(9, 8)
    weight = torch.randn(1 + 2 * 8 * 8, device=target.device)[1:].view(2, 8, 8)
    assert torch.equal(ops.sub_batch(x, part), x[part.order])
    assert_close(ops.grouped_linear(x, weight, None, part), ops.grouped_linear(x.clone(), weight.clone(), None, part))


def test_each_move_is_the_gradient_of_the_other(target):
    part = ops.partition(torch.randint(3, (20,), device=target.device), 3)
    x, grad = torch.randn(2, 20, 5, device=target.device).unbind()
    x.requires_grad_()
    assert torch.equal(torch.autograd.grad(ops.sub_batch(x, part), x, grad)[0], grad[part.position])
    assert torch.equal(torch.autograd.grad(ops.join_batch(x, part), x, grad)[0], grad[part.order])


@pytest.mark.parametrize("dtype", list(TOLERANCES))
@pytest.mark.parametrize(("batch", "slots", "count", "width"), [(3, 4, 9, 5), (7, 40, 3, 8), (1, 2, 90, 140)])
def test_allocate_batch(target, dtype, batch, slots, count, width):
    need(target, dtype)
    exact = torch.randn(batch, slots, width).to(dtype).double().requires_grad_()
    links = torch.randint(-1, slots, (batch, count))
    grad = torch.randn(batch, count, width).to(dtype)
    zeros = exact.new_zeros(width)
    rows = [exact[b, link] if link >= 0 else zeros for b in range(batch) for link in links[b].tolist()]
    expected = torch.stack(rows).view(grad.shape)
    expected.backward(grad.double())

    x = exact.detach().to(target.device, dtype).requires_grad_()
    out = ops.allocate_batch(x, links.to(target.device))
    out.backward(grad.to(target.device))
    assert torch.equal(out.double().cpu(), expected)
    assert_near(x.grad, exact.grad, dtype)


@pytest.mark.parametrize(("batch", "slots", "count", "width"), [(0, 2, 3, 4), (2, 0, 3, 4), (2, 3, 0, 4), (2, 3, 4, 0)])
def test_allocate_batch_with_nothing_to_move(target, batch, slots, count, width):
    x = torch.randn(batch, slots, width, device=target.device, requires_grad=True)
    out = ops.allocate_batch(x, torch.full((batch, count), -1, device=target.device))
    out.sum().backward()
    assert torch.equal(out.cpu(), torch.zeros(batch, count, width))
    assert torch.equal(x.grad, torch.zeros_like(x))


@pytest.mark.parametrize("dtype", list(TOLERANCES))
@pytest.mark.parametrize(("inputs", "outputs"), [(72, 20), (13, 3)])
def test_grouped_linear_in_every_dtype(target, dtype, inputs, outputs):
    need(target, dtype)
    check_grouped_linear(target.device, [5, 0, 131, 1], inputs, outputs, dtype)


@pytest.mark.parametrize(
    ("sizes", "inputs", "outputs"),
    [
        ([0, 0, 0], 4, 3),
        ([3, 2], 0, 3),
        ([3, 2], 4, 0),
        ([1], 1, 1),
        ([0, 128, 0], 128, 1),
        ([9, 20], 300, 133),
        ([0, 1300, 0], 5, 2),
        ([600, 3, 0, 1100], 3, 4),
    ],
)
def test_grouped_linear_at_any_size(target, sizes, inputs, outputs):
    check_grouped_linear(target.device, sizes, inputs, outputs, torch.float32)


def test_grouped_linear_without_bias(target):
    check_grouped_linear(target.device, [4, 0, 7], 6, 5, torch.float32, has_bias=False)


def test_grouped_linear_with_the_most_groups(target):
    if target.simulated:
        pytest.skip("one block per group is too slow to simulate")
    groups = torch.randint(65536, (5000,), device=target.device)
    x = torch.randn(5000, 3, device=target.device)
    weight = torch.randn(65536, 2, 3, device=target.device, requires_grad=True)
    part = ops.partition(groups, 65536)
    out = ops.join_batch(ops.grouped_linear(ops.sub_batch(x, part), weight, None, part), part)
    expected = (weight[groups] @ x[..., None])[..., 0]
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(each.square().sum(), weight) for each in (out, expected)))


def test_grouped_linear_with_inner_dimensions(target):
    groups = torch.tensor([0, 2, 2], device=target.device)
    rows, weight = torch.randn(3, 2, 4, 5, device=target.device), torch.randn(3, 6, 5, device=target.device)
    out = ops.grouped_linear(rows, weight, None, ops.partition(groups, 3))
    assert_close(out, torch.einsum("bhwi,boi->bhwo", rows, weight[groups]))


def test_a_nan_stays_in_its_own_row_and_group(target):
    part = ops.partition(torch.tensor([0, 0, 1, 1], device=target.device), 3)
    rows, weight = torch.randn(4, 5, device=target.device), torch.randn(3, 2, 5, device=target.device)
    rows[1, 0] = weight[2] = torch.nan
    out = ops.grouped_linear(rows, weight.requires_grad_(), None, part)
    out.sum().backward()
    assert out.isnan().any(1).tolist() == [False, True, False, False]
    assert weight.grad.isnan().flatten(1).any(1).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda part: ops.partition(torch.zeros(3), 2), TypeError, "groups must hold integers"),
        (lambda part: ops.partition(torch.zeros(3, 1).long(), 2), ValueError, r"shape \[rows\]"),
        (lambda part: ops.partition(torch.zeros(3).long(), 65537), ValueError, "from 1 to 65536"),
        (lambda part: ops.partition(torch.zeros(3).long(), 2.0), TypeError, "count must be an int"),
        (lambda part: ops.sub_batch(torch.zeros(4, 2), part), ValueError, "the 3 rows of part"),
        (lambda part: ops.join_batch(torch.zeros(3, 2), part.order), TypeError, "from ops.partition"),
        (lambda part: ops.grouped_linear(torch.zeros(3, 2), torch.zeros(3, 1, 2), None, part), ValueError, "weight"),
        (lambda part: ops.allocate_batch(torch.zeros(3, 2, 2), torch.zeros(2, 2).long()), ValueError, "leading sizes"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(ops.partition(torch.tensor([0, 1, 0]), 2))
