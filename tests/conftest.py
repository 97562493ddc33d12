"""Fixtures that run a test on every back end that can run here, and skip the rest visibly."""

import gc
import os
from importlib.util import find_spec

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests import triton_interpreter
from tests.targets import TARGETS, running_markers, target_fixture

pytest_plugins = ["tests.gpu_workers"]

if not torch.cuda.is_available() and find_spec("triton"):
    os.environ["TRITON_INTERPRET"] = "1"
    triton_interpreter.speed_up()
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # the workers fill the cores, and pass this on to what they start
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.set_threshold(20_000)


def pytest_collection_finish():
    """The modules and the tests live to the end, and the garbage collector would walk them again and again."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports leaks at exit


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


target = target_fixture(*TARGETS)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    running_markers.clear()
    running_markers.update(marker.name for marker in item.iter_markers())
