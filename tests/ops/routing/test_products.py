"""The products with weights laid out [in, out]."""

import pytest
import torch
from torch.testing import assert_close

from neuroforest.ops import products


def results(out, *inputs):
    grad = torch.linspace(-1, 1, out.numel(), device=out.device).view_as(out)
    return out, *torch.autograd.grad(out, inputs, grad)


@pytest.mark.parametrize(("sizes", "inputs", "outputs"), [((3, 0, 70), 19, 35), ((0, 0), 4, 5), ((2,), 1, 1)])
def test_grouped_matmul_is_each_groups_product(target, sizes, inputs, outputs):
    rows = torch.randn(sum(sizes), inputs, device=target.device, requires_grad=True)
    weight = torch.randn(len(sizes), inputs, outputs, device=target.device, requires_grad=True)
    offsets = torch.tensor([0, *sizes], device=target.device).cumsum(0)
    expected = torch.cat([group @ matrix for group, matrix in zip(rows.split(sizes), weight)])
    found = products.grouped_matmul(rows, weight, offsets)
    assert_close(results(found, rows, weight), results(expected, rows, weight), rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matmul_is_torchs_on_our_kernel(dtype, monkeypatch):
    monkeypatch.setattr(products, "MOST_THREADS", torch.get_num_threads())
    rows, weight = (torch.randn(shape, dtype=dtype, requires_grad=True) for shape in [(270, 260), (260, 530)])
    found = products.matmul(rows, weight)
    assert found.grad_fn.name() == "KernelsBackward"
    assert_close(results(found, rows, weight), results(rows @ weight, rows, weight), rtol=0, atol=2e-4)


def test_sizes_that_do_not_fit_never_reach_a_kernel():
    weight = torch.zeros(1, 4, 5)
    with pytest.raises(ValueError, match="x must have shape"):
        products.grouped_matmul(torch.zeros(2, 3), weight, torch.tensor([0, 2]))
    with pytest.raises(ValueError, match="offsets must have shape"):
        products.grouped_matmul(torch.zeros(2, 4), weight, torch.tensor([0, 1, 2]))
