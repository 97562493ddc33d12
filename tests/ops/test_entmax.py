"""Sparsemax and 1.5-entmax against bisection in fp64, and against the entmax package."""

import pytest
import torch
from torch.testing import assert_close

from neuroforest import ops, use_backend
from neuroforest.backends.cpu import runtime

MAPS = pytest.mark.parametrize("function, power", [(ops.sparsemax, 1), (ops.entmax15, 2)])


def by_bisection(scores, dim, power):
    z = (scores.double() - scores.double().amax(dim, keepdim=True)) / power
    threshold = torch.full_like(z.narrow(dim, 0, 1), -1)
    for step in range(1, 60):
        higher = threshold + 2.0**-step
        threshold = higher.where(((z - higher).relu() ** power).sum(dim, keepdim=True) >= 1, threshold)
    return (z - threshold).relu() ** power


def check(function, power, scores, dim, gradient=True):
    """Within a few roundings of each distribution's largest entry. The gradient is that of the support found."""
    scores = scores.detach().requires_grad_()
    out, grad, eps = function(scores, dim), torch.randn_like(scores), torch.finfo(scores.dtype).eps
    exact = by_bisection(scores.detach(), dim, power)
    assert out.dtype == scores.dtype
    assert ((out - exact).abs() <= 6 * eps * exact.amax(dim, keepdim=True) + 1e-17).all()
    if not gradient:
        return
    slope = (out > 0).double() if power == 1 else exact.sqrt()
    expected = slope * (grad - (slope * grad).sum(dim, keepdim=True) / slope.sum(dim, keepdim=True))
    assert_close(torch.autograd.grad(out, scores, grad)[0].double(), expected, rtol=0, atol=30 * eps)


@MAPS
@pytest.mark.parametrize("shape, dim", [((37, 108), 1), ((108, 7, 6), 0), ((3, 300, 2), -2), ((5, 1), 1), ((2,), 0)])
def test_values_and_gradients(target, function, power, shape, dim):
    for dtype in target.dtypes:
        for scores in (torch.rand(shape), 3 * torch.randn(shape), 1000 + torch.randn(shape)):
            check(function, power, scores.to(target.device, dtype), dim)


@MAPS
@pytest.mark.parametrize("isa", runtime.SUPPORTED)
def test_every_instruction_set_over_many_tasks(function, power, isa):
    with use_backend("cpu"), runtime.use_instruction_set(isa):
        for dtype in (torch.float32, torch.float64):
            for dim in range(3):
                check(function, power, torch.randn(3, 21, 531, dtype=dtype), dim)


@MAPS
@pytest.mark.parametrize("dim", [0, 1])
def test_thousands_of_ties(target, function, power, dim):
    """All equal, and all but two on either side of the edge of the support, where the gradient jumps."""
    scores = torch.zeros(6, 3000)
    edge = 0.7 if power == 1 else 1.6  # the two then have the whole mass: 0.7 + 0.3, or 0.8**2 + 0.6**2
    scores[1:, :2] = edge + torch.tensor([-1e-2, -1e-6, 0, 1e-7, 1e-6])[:, None] - torch.tensor([0, 0.4])
    check(function, power, scores.movedim(1, dim).contiguous().to(target.device), dim, gradient=False)


@MAPS
def test_infinite_scores_and_gradients(target, function, power):
    inf = torch.inf
    scores = torch.tensor([[1, -inf, 1], [3e38, -3e38, 0], [-inf] * 3, [inf, 0, 1], [0, torch.nan, 1]])
    scores = scores.to(target.device).requires_grad_()
    out = function(scores)
    assert_close(out[:2].cpu(), torch.tensor([[0.5, 0, 0.5], [1, 0, 0]]))
    assert out[2:].isnan().all()
    (grad,) = torch.autograd.grad(out, scores, torch.tensor([1, inf, -1.0]).expand(5, 3).to(out))
    assert_close(grad[:2].cpu(), torch.tensor([[1.0, 0, -1], [0, 0, 0]]) * 0.5 ** ((power - 1) / 2))


@MAPS
@pytest.mark.parametrize("length", [1, 2, 7, 500])
def test_equal_to_the_entmax_package(function, power, length):
    theirs = getattr(pytest.importorskip("entmax"), function.__name__)
    scores = (torch.randn(20, length, dtype=torch.float64) * torch.logspace(-3, 2, 20)[:, None]).requires_grad_()
    found, expected, grad = function(scores), theirs(scores), torch.randn_like(scores)
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, scores, grad), torch.autograd.grad(expected, scores, grad))


@pytest.mark.parametrize(
    "scores, dim, error, message",
    [
        (torch.ones(2, 3), 2, ValueError, "dim must name an axis"),
        (torch.ones(()), -1, ValueError, "dim must name an axis"),
        (torch.ones(2, 3), None, TypeError, "dim must be an int"),
        (torch.ones(2, 0), 1, ValueError, "at least one entry"),
        (torch.ones(2, 3).long(), 1, TypeError, "scores must be float32"),
    ],
)
def test_bad_arguments(scores, dim, error, message):
    with pytest.raises(error, match=message):
        ops.sparsemax(scores, dim)
