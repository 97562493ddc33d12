"""Fixtures that run a test on every back end that can run here, and skip the rest visibly."""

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


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


target = target_fixture(*TARGETS)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    running_markers.clear()
    running_markers.update(marker.name for marker in item.iter_markers())
