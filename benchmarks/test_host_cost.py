"""A call with almost no work in it: all of its time is an upper bound on what the host adds to any call."""

import pytest
import torch

from benchmarks.harness import Bench
from benchmarks.shapes import Shape, make_inputs
from neuroforest import ops
from neuroforest.backends.checking import first_use
from neuroforest.backends.invocation import Invocation
from neuroforest.backends.operations import FOREST

SMALLEST = Shape(1, 1, 1, 1, 1)


@pytest.mark.wide
@pytest.mark.parametrize("autograd", ["no_grad", "recording"])
def test_host_cost(bench: Bench, autograd: str, dtype: torch.dtype) -> None:
    inputs = make_inputs(SMALLEST, dtype, bench.device)
    bench(ops.forest, *(tensor.requires_grad_(autograd == "recording") for tensor in inputs))


@pytest.mark.wide
def test_checked_before(bench: Bench, dtype: torch.dtype, monkeypatch: pytest.MonkeyPatch) -> None:
    """All that the check at first use adds to later calls, a hundred times over. No kernel runs."""
    monkeypatch.setenv(first_use.SWITCH, "0")  # the first call is then remembered as right, on any device
    monkeypatch.setattr(first_use, "_trusted", {})
    tensors = (*make_inputs(SMALLEST, dtype, bench.device), None)
    invocation = Invocation(FOREST, "cuda", tensors, (0, False, None))
    bench(lambda: [first_use.trusted(invocation, "auto", tensors, "forward") for _ in range(100)])
