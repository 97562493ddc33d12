"""dirac and information_gain, against their formulas."""

import math

import pytest
import torch
from torch.testing import assert_close

from neuroforest import ops


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_dirac_is_exactly_zero_or_one(dtype):
    condition = torch.tensor([-math.inf, -3, -1e-4, 0, 1e-4, 6e4, math.inf], dtype=dtype, requires_grad=True)
    sides = ops.dirac(condition)
    assert sides.dtype == dtype
    assert sides.tolist() == [[0, 1]] * 4 + [[1, 0]] * 3
    assert torch.autograd.grad(sides.sum(), condition)[0].isfinite().all()


@pytest.mark.parametrize(
    ("surrogate", "positive", "other"),
    [("own_branch", (1, 0), (0, -1)), ("even", (1, 1), (-1, -1)), ("step", (1, -1), (1, -1))],
)
@pytest.mark.parametrize("value", [2e-3, 0.0, -1e-3])
def test_dirac_backward_is_the_surrogate(surrogate, positive, other, value):
    slopes = torch.func.jacrev(lambda c: ops.dirac(c, surrogate=surrogate))(torch.tensor(value))
    assert_close(slopes, 1000 * math.exp(-1000 * abs(value)) * torch.tensor(positive if value > 0 else other))


def test_information_gain_is_minus_the_entropy_left():
    labels = torch.tensor([0, 0, 1, 1] * 2)
    sides = ops.dirac(torch.tensor([1.0, 1, -1, -1, 1, -1, 1, -1]))
    nodes = torch.tensor([0] * 4 + [2] * 4)
    gain = ops.information_gain(sides, labels, nodes, count=3, classes=2)
    assert_close(gain, torch.tensor([0, 0, -math.log(2)]), atol=1e-3, rtol=0)
    assert gain[1] == 0
    balanced = ops.information_gain(sides, labels, nodes, count=3, classes=2, balance=0.5)
    assert_close(balanced - gain, torch.tensor([0.5, 0, 0.5]) * math.log(2))


def test_information_gain_has_the_gradient_ln_p_over_n():
    left, labels = torch.rand(300), torch.randint(3, (300,))
    sides = torch.stack([left, 1 - left], 1).requires_grad_()
    ops.information_gain(sides, labels, torch.zeros_like(labels), count=1, classes=3).backward()
    counts = torch.stack([sides[labels == label].sum(0) for label in range(3)])
    assert_close(sides.grad, (counts / counts.sum(0)).log()[labels] / 300)


def test_a_weight_counts_like_repeated_rows():
    sides, labels, nodes = torch.randn(20, 2).softmax(1), torch.randint(3, (20,)), torch.randint(2, (20,))
    repeats = torch.randint(3, (20,))
    repeated = (tensor.repeat_interleave(repeats, 0) for tensor in (sides, labels, nodes))
    assert_close(
        ops.information_gain(sides, labels, nodes, count=2, classes=3, weights=repeats.float()),
        ops.information_gain(*repeated, count=2, classes=3),
    )


@pytest.mark.parametrize(("label", "node"), [(3, 0), (-1, 1), (0, 2), (2, -1)])
def test_a_label_or_node_out_of_range_is_an_error(label, node):
    with pytest.raises(IndexError, match="labels must be from 0 to 2, and nodes from 0 to 1"):
        ops.information_gain(torch.ones(1, 2) / 2, torch.tensor([label]), torch.tensor([node]), count=2, classes=3)
