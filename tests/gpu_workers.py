"""A pytest plugin for runs on a GPU, where a test can break its process and the clock can end the run."""

import os

import pytest
import torch

NO_CACHE = "PYTORCH_NO_CUDA_MEMORY_CACHING"


class FailuresAtOnce:
    """pytest keeps its tracebacks for the end, which a killed run never reaches."""

    def __init__(self, config):
        self.config = config

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.config.get_terminal_writer().line(f"\n--- {report.nodeid}\n{report.longreprtext}")


def pytest_addoption(parser):
    parser.addoption("--failures-at-once", action="store_true", help="also print each failure when it happens")


def pytest_configure(config):
    if torch.cuda.is_available():  # an earlier test's graph that was collected during a capture would break it
        torch.compiler.config.force_cudagraph_gc = True
    if config.option.failures_at_once and not hasattr(config, "workerinput"):
        config.pluginmanager.register(FailuresAtOnce(config))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))
    items.sort(key=lambda item: not (item.get_closest_marker("gpu") and item.get_closest_marker("broad")))


@pytest.fixture(autouse=True)
def no_graphs_without_the_allocators_cache(monkeypatch):
    """Capture forbids cudaMalloc, and memcheck needs it for every tensor."""
    if os.environ.get(NO_CACHE) == "1":
        monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda *_, **__: pytest.skip(f"no graphs under {NO_CACHE}"))


def device_fault():
    """After a fault in a kernel, every later CUDA call of the process fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error)
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    """xdist blames the test for a worker that ends here, and gives the rest to a new one."""
    try:
        return (yield)
    finally:
        if item.get_closest_marker("gpu") and (fault := device_fault()):
            if hasattr(item.config, "workerinput"):
                os._exit(1)
            pytest.exit(f"{item.nodeid} left the GPU unusable: {fault}", pytest.ExitCode.TESTS_FAILED)
