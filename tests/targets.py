"""The places where tests run an op: each back end on real hardware, and the GPU ones on the CPU."""

import os
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import pytest
import torch

import neuroforest
from neuroforest.backends.choice import why_unavailable
from tests.emulator import emulated_cuda

ALL_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


@contextmanager
def poisoned_memory():
    """In deterministic mode torch.empty gives NaN, so reading what no kernel wrote shows in the result."""
    was = torch.are_deterministic_algorithms_enabled()
    torch._C._set_deterministic_algorithms(True)  # the public setter imports the whole compiler
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was)


@dataclass(frozen=True)
class Target:
    backend: str
    device: str
    simulated: bool = False  # slow: keep sizes small
    dtypes: tuple = ALL_DTYPES

    @contextmanager
    def active(self):
        if self.device == "cuda" and not torch.cuda.is_available():
            pytest.skip("no GPU")
        if self.backend == "triton" and self.simulated and os.environ.get("TRITON_INTERPRET") != "1":
            pytest.skip("Triton runs on the GPU here, so its interpreter is off")
        with self._emulator():
            if reason := why_unavailable(self.backend, torch.device(self.device)):
                if self.backend == "cpu":
                    pytest.fail(reason)
                pytest.skip(reason)
            with neuroforest.use_backend(self.backend), poisoned_memory() if self.device == "cpu" else nullcontext():
                yield self

    def _emulator(self):
        if self.backend == "cuda" and self.simulated:
            return emulated_cuda()
        return nullcontext()


TARGETS = {
    "reference": Target("reference", "cpu"),
    "cpu": Target("cpu", "cpu"),
    "cuda": Target("cuda", "cuda"),
    "triton": Target("triton", "cuda"),
    "emulator": Target("cuda", "cpu", simulated=True),
    # Triton's interpreter gets bf16 wrong in silence.
    "interpreter": Target("triton", "cpu", simulated=True, dtypes=(torch.float32, torch.float64, torch.float16)),
}
