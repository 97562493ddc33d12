"""Comparing the routing ops with fp64 loops."""

import pytest
import torch
import torch.nn.functional as F

from neuroforest import ops
from neuroforest.backends.checking.compare import errors

TOLERANCES = {torch.float64: 1e-13, torch.float32: 1e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def assert_near(found, expected, dtype):
    """Within the dtype's rounding: as a whole, and in every element beside the largest."""
    overall, worst = errors(found, expected)
    assert overall <= TOLERANCES[dtype]
    assert worst <= TOLERANCES[dtype]


def need(target, dtype):
    if dtype not in target.dtypes:
        pytest.skip(f"no {dtype} here")


def groups_of(sizes):
    groups = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return groups[torch.randperm(len(groups))]


def check_grouped_linear(device, sizes, inputs, outputs, dtype, has_bias=True):
    shapes = [(sum(sizes), inputs), (len(sizes), outputs, inputs), (len(sizes), outputs)][: 2 + has_bias]
    exact = [torch.randn(shape).to(dtype).double().requires_grad_() for shape in shapes]
    grad = torch.randn(sum(sizes), outputs).to(dtype)
    expected = torch.cat([F.linear(*each) for each in zip(exact[0].split(sizes), *exact[1:])])
    expected.backward(grad.double())

    rows, weight, *bias = tensors = [tensor.detach().to(device, dtype).requires_grad_() for tensor in exact]
    part = ops.partition(groups_of(sizes).to(device), len(sizes))
    out = ops.grouped_linear(rows, weight, bias[0] if bias else None, part)
    out.backward(grad.to(device))
    assert out.dtype == dtype
    assert_near(out, expected, dtype)
    for tensor, wanted in zip(tensors, exact):
        assert_near(tensor.grad, wanted.grad, dtype)
    for parameter in tensors[1:]:
        assert not parameter.grad[torch.tensor(sizes) == 0].any()
