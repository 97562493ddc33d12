"""Tensors past 2^31 elements. They are untouched virtual memory, all zeros but for the last row or tree."""

import mmap
import os
import sys

import pytest
import torch

from neuroforest import ops, use_backend
from tests.emulator import HOPPER, emulated_cuda
from tests.ops.forest.cases import Case
from tests.targets import target_names

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's shared page of zeros"),
    pytest.mark.skipif(
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 16 << 30,
        reason="the kernel lends no more address space at once than it has memory",
    ),
]


def ending_with(tail, count=None):
    """Zeros followed by `tail`: `count` entries along the first axis, or enough to put `tail` past 2^31."""
    count = count or 2**31 // tail[0].numel() + 1 + len(tail)
    memory = mmap.mmap(-1, count * tail[0].numel() * tail.element_size(), flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    tensor = torch.frombuffer(memory, dtype=tail.dtype).view(count, *tail.shape[1:])
    tensor[-len(tail) :] = tail
    return tensor


@pytest.fixture
def multiprocessors():
    """So many that no block loops for long, and so few that the backward's grids are still allowed."""
    return 8000


@pytest.fixture(params=target_names("cpu", "emulator"))
def kernels(request, multiprocessors):
    if request.param == "cpu":
        with use_backend("cpu"):
            yield request.param
    else:
        # Only the blocks at each end of a grid run.
        with emulated_cuda(HOPPER._replace(multiprocessors=multiprocessors, edge_blocks=40)), use_backend("cuda"):
            yield request.param


@pytest.mark.parametrize("multiprocessors", [48_000])
@pytest.mark.parametrize("gate, features", [("sigmoid", 143), ("hard", 32768)])
def test_huge_weight(kernels, gate, features):
    case = Case(rows=1, features=features, trees=1, depth=6, gate=gate)
    small = case.inputs()
    small["weight"] += torch.randint(-1, 2, small["weight"].shape) / 8
    weight = ending_with(small["weight"])
    bias, leaves = (ending_with(small[name], len(weight)) for name in ("bias", "leaves"))
    out = ops.forest(small["x"], weight, bias, leaves, gate=gate)
    torch.testing.assert_close(out * len(weight), case(small))


def test_huge_x_and_its_gradients():
    case = Case(rows=3, features=4096, trees=1, depth=1)
    small = case.inputs()
    weight = small["weight"].requires_grad_()
    out = ops.forest(ending_with(small["x"]), weight, small["bias"], small["leaves"])[-3:]
    expected = case(small)
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), weight), torch.autograd.grad(expected.sum(), weight))


def test_huge_logits():
    case = Case("forest_from_logits", rows=3, trees=64, depth=6, outputs=1)
    small = case.inputs()
    torch.testing.assert_close(ops.forest_from_logits(ending_with(small["logits"]), small["leaves"])[-3:], case(small))


@pytest.mark.parametrize("kernels", target_names("emulator"), indirect=True)
class TestWrites:
    """Only the emulator can write the end of a huge tensor without writing the rest."""

    def test_weight_gradient(self, kernels):
        case = Case(rows=2, features=143, trees=1, depth=6, bias=False, dtype=torch.bfloat16)
        small = case.inputs()
        weight = ending_with(small["weight"], 2**18).requires_grad_()
        out = ops.forest(small["x"], weight, None, ending_with(small["leaves"], 2**18))
        (found,) = torch.autograd.grad(out.sum(), weight)
        (expected,) = torch.autograd.grad(
            case({**small, "weight": small["weight"].requires_grad_()}).sum(), small["weight"]
        )
        assert weight[:-1].numel() > 2**31
        torch.testing.assert_close(found[-1:] * 2**18, expected)

    def test_reach_and_logit_gradient(self, kernels):
        small = torch.randn(2, 5, 63).bfloat16().requires_grad_()
        grad = torch.randn(2, 5, 64).bfloat16()
        logits = ending_with(small.detach()).requires_grad_()
        reach, expected = ops.leaf_reach(logits), ops.leaf_reach(small)
        torch.testing.assert_close(reach[-2:], expected)
        (found,) = torch.autograd.grad(reach, logits, ending_with(grad, len(logits)))
        torch.testing.assert_close(found[-2:], torch.autograd.grad(expected, small, grad)[0])
