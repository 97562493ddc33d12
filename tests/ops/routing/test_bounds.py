"""Indices out of range, and tensors past 2^31 elements."""

import math
import mmap
import subprocess
import sys
from contextlib import contextmanager, suppress
from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

from neuroforest import ops, use_backend
from tests.emulator import HOPPER, emulated_cuda
from tests.targets import TARGETS, target_names

BAD_CALLS = [
    "ops.partition(torch.tensor([0, 3, 1]), 3)",
    "ops.partition(torch.tensor([0, -1, 1]), 3)",
    "ops.partition(torch.tensor([0, 1 << 40, 1]), 300)",
    "ops.allocate_batch(torch.zeros(2, 3, 4), torch.tensor([[0, 3], [0, 0]]))",
    "ops.allocate_batch(torch.zeros(2, 3, 4), torch.tensor([[0, 0], [-2, 0]]))",
    "ops.allocate_batch(torch.zeros(1, 3, 4), torch.tensor([[1 << 40]]))",
    "ops.sub_batch(torch.zeros(2, 4), ops.Partition(*torch.tensor([[0, 1 << 40], [0, 2], [0, 1]])))",
]


@contextmanager
def interpreter_with_assertions(target):
    """Triton's interpreter leaves device_assert out."""
    if target.backend != "triton":
        yield
        return

    def device_assert(condition, message):
        if not condition.handle.data.all():
            raise IndexError(message)

    with patch("triton.language.device_assert", device_assert):
        yield


@pytest.mark.device_assert
@pytest.mark.parametrize("call", BAD_CALLS)
def test_an_index_out_of_range_is_an_error(target, call):
    if target.device == "cuda":  # the assertion ends the process's use of the GPU
        script = f"import torch; from neuroforest import ops, use_backend\nwith use_backend({target.backend!r}), "
        script += f"torch.device('cuda'): {call}; torch.cuda.synchronize()"
        run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert run.returncode != 0 and "out of range" in run.stdout + run.stderr
        return
    with interpreter_with_assertions(target), pytest.raises(Exception, match=r"out of (range|bounds)"):
        eval(call)


@pytest.mark.parametrize("name", target_names("cpu", "emulator", "interpreter"))
@pytest.mark.parametrize("offsets", [[0, 1 << 40, 300], [-(1 << 40), 5, 1 << 40], [0, 200, 100]])
def test_wrong_offsets_never_lead_outside_the_batch(name, offsets):
    """Rows outside the batch are NaN, so a read of one would show in the gradient."""
    padded = torch.full((900, 2), torch.nan)
    rows, weight = padded[300:600].normal_(), torch.randn(2, 3, 2, requires_grad=True)
    part = ops.Partition(torch.arange(300), torch.tensor(offsets), torch.arange(300))
    with TARGETS[name].active():
        if name == "cpu":
            with pytest.raises(IndexError, match="offsets must rise"):
                ops.grouped_linear(rows, weight, None, part)
        else:
            ops.grouped_linear(rows, weight, None, part).backward(torch.ones(300, 3))
            assert weight.grad.isfinite().all()


def untouched(*shape, dtype=torch.float32):
    """Zeros that take no memory until they are written."""
    assert math.prod(shape) > 2**31
    with suppress(OSError, AttributeError):
        memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        return torch.frombuffer(memory, dtype=dtype).view(shape)
    pytest.skip("the system would not reserve the address space")


def with_offsets(*offsets):
    unused = torch.zeros((), dtype=torch.int64).expand(offsets[-1])
    return ops.Partition(unused, torch.tensor(offsets), unused)


@pytest.mark.parametrize("name", target_names("cpu", "emulator", "interpreter"))
def test_a_link_to_a_row_past_2_to_the_31(name):
    x = untouched(2, 2**29, 3, dtype=torch.float16)
    x[1, -1] = torch.tensor([1.0, 2, 3])
    with TARGETS[name].active():
        out = ops.allocate_batch(x, torch.tensor([[-1], [2**29 - 1]]))
    assert out.tolist() == [[[0, 0, 0]], [[1, 2, 3]]]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.emulator)])
def test_a_weight_past_2_to_the_31(backend):
    weight, rows = untouched(65536, 100, 330), torch.randn(3, 330)
    weight[-1].normal_()
    with emulated_cuda(HOPPER._replace(edge_blocks=1)), use_backend(backend):
        out = ops.grouped_linear(rows, weight, None, with_offsets(*[0] * 65536, 3))
    assert_close(out, rows @ weight[-1].T, rtol=1e-4, atol=1e-4)


@pytest.mark.emulator
def test_rows_past_2_to_the_31():
    rows, weight = untouched(2**22 + 5, 513), torch.randn(1, 1, 513)
    rows[-5:].normal_()
    with emulated_cuda(HOPPER._replace(edge_blocks=1)), use_backend("cuda"):
        out = ops.grouped_linear(rows, weight, None, with_offsets(0, len(rows)))
    assert_close(out[-5:], rows[-5:] @ weight[0].T, rtol=1e-4, atol=1e-4)
