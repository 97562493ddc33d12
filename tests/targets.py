"""The places where tests run an op: each back end on real hardware, and the GPU ones on the CPU."""

import os
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec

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


running_markers = set()  # of the test that is running


@dataclass(frozen=True)
class Target:
    backend: str
    device: str
    simulated: bool = False  # slow: keep sizes small
    dtypes: tuple = ALL_DTYPES

    @contextmanager
    def active(self):
        if self.device == "cuda" and "gpu" not in running_markers:
            pytest.fail("`pytest -m gpu` would miss this test: take its targets from target_fixture or target_names")
        if self.backend == "triton" and self.simulated and os.environ.get("TRITON_INTERPRET") != "1":
            pytest.skip("Triton runs on the GPU here, so its interpreter is off")
        with self._emulator():
            if reason := why_unavailable(self.backend, torch.device(self.device)):
                (pytest.fail if self._must_run() else pytest.skip)(reason)
            with neuroforest.use_backend(self.backend), poisoned_memory() if self.device == "cpu" else nullcontext():
                yield self

    def _must_run(self):
        """Kernels that were built and cannot run are broken, where absent ones are merely untested."""
        if self.backend == "cuda":
            return self.simulated or find_spec("_neuroforest_cuda") is not None
        return self.backend != "triton"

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


def target_names(*names):
    """Parameters that name targets. Each has the marker of its name, and `gpu` if it needs one."""
    markers = {name: [name, "gpu"] if TARGETS[name].device == "cuda" else [name] for name in names}
    return [pytest.param(name, marks=[getattr(pytest.mark, marker) for marker in markers[name]]) for name in names]


def target_fixture(*names):
    """A fixture that runs its test once for each target, with that back end forced. Put tensors on its `device`."""

    @pytest.fixture(params=target_names(*names))
    def fixture(request):
        with TARGETS[request.param].active() as chosen:
            yield chosen

    return fixture
