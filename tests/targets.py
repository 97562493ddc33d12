"""The places where tests run an op: each back end on real hardware, and the GPU ones on the CPU."""

import os
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import pytest
import torch

import neuroforest
from neuroforest.backends.choice import why_unavailable

ALL_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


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
            with neuroforest.use_backend(self.backend):
                yield self

    def _emulator(self):
        if self.backend == "cuda" and self.simulated:
            from tests.emulator import emulated_cuda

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
