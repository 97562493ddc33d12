"""A call with almost no work in it: all of its time is an upper bound on what the host adds to any call."""

import pytest
import torch

from benchmarks.harness import Bench
from benchmarks.shapes import Shape, make_inputs
from neuroforest import ops

SMALLEST = Shape(1, 1, 1, 1, 1)


@pytest.mark.wide
@pytest.mark.parametrize("autograd", ["no_grad", "recording"])
def test_host_cost(bench: Bench, autograd: str, dtype: torch.dtype) -> None:
    inputs = make_inputs(SMALLEST, dtype, bench.device)
    bench(ops.forest, *(tensor.requires_grad_(autograd == "recording") for tensor in inputs))
