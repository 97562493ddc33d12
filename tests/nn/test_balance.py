"""The balance penalty's CPU kernel against its definition in plain torch."""

import pytest
import torch
from torch.testing import assert_close

from neuroforest import use_backend
from neuroforest.nn.balance import balance_penalty


def with_gradient(mass, smoothing):
    penalty = balance_penalty(mass.requires_grad_(), smoothing)
    return penalty, torch.autograd.grad(3 * penalty, mass)[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("trees, depth, smoothing", [(1, 1, 0), (3, 5, 0), (70, 6, 1e-3), (1, 16, 1e-3)])
def test_value_and_gradient(trees, depth, smoothing, dtype):
    mass = 10 * torch.rand(2**depth, trees, dtype=dtype).T
    mass = mass * (mass > 9) if smoothing else mass
    with use_backend("cpu"):
        found = with_gradient(mass, smoothing)
    with use_backend("reference"):
        exact = with_gradient(mass.detach().double(), smoothing)
    assert_close(found, [tensor.to(dtype) for tensor in exact])


def test_second_derivatives_and_batched_gradients():
    mass = (1 + torch.rand(2, 8, dtype=torch.float64)).requires_grad_()
    with use_backend("cpu"):
        assert torch.autograd.gradcheck(balance_penalty, mass, check_batched_grad=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(balance_penalty, mass)


@pytest.mark.parametrize("shape", [(8,), (2, 6), (2, 1), (0, 4)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="mass must have shape"):
        balance_penalty(torch.ones(shape))
