"""Python threads, forked workers, CUDA streams and graphs, and a second GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

from neuroforest import use_backend
from tests.conformance.compare import assert_close, assert_identical, step
from tests.conformance.entries import ENTRIES
from tests.targets import target_fixture

gpu = target_fixture("cuda", "triton")


def test_several_python_threads(target, entry):
    if target.backend == "triton" and target.simulated:
        pytest.skip("Triton's interpreter keeps its state in globals")

    def run(inputs):
        with use_backend(target.backend):
            return step(entry.call, inputs)

    batches = [entry.inputs(target.device, rows) for rows in range(3, 60, 7)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(run, batches))
    assert_close(found, [run(inputs) for inputs in batches])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_dataloader_workers_after_the_parent_has_used_threads():
    def run(item):
        return step(ENTRIES[item[0]].call, item[1])

    items = [(name, entry.inputs("cpu", rows=20000)) for name, entry in ENTRIES.items()]
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = [run(item) for item in items]
        # Autograd itself refuses to run backward in a child once its GPU threads exist, so workers go forward only.
        loader = DataLoader(
            items,
            batch_size=None,
            collate_fn=lambda item: ENTRIES[item[0]].call(*item[1]).detach(),
            num_workers=2,
            multiprocessing_context="fork",
            timeout=120,
        )
        assert_close(list(loader), [results[0] for results in expected])
    finally:
        torch.set_num_threads(threads)


def test_backward_on_the_thread_of_autograd(gpu, entry):
    inputs = entry.inputs("cuda")
    with torch.autograd.set_multithreading_enabled(True):  # the default, which use_backend turns off
        found = step(entry.call, inputs)
    assert_identical(found, step(entry.call, inputs))


def test_a_side_stream(gpu, entry):
    inputs = entry.inputs("cuda")
    expected = step(entry.call, inputs)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = [torch.zeros_like(tensor) for tensor in inputs]
        torch.cuda._sleep(50_000_000)  # a kernel on any other stream would read the zeros
        late = [to.copy_(t.detach()).requires_grad_(t.requires_grad) for to, t in zip(late, inputs)]
        found = step(entry.call, late)
    torch.cuda.synchronize()
    assert_identical(found, expected)


def test_capture_and_replay_as_a_cuda_graph(gpu, entry):
    static, fresh = entry.inputs("cuda"), entry.inputs("cuda")
    expected = step(entry.call, fresh)  # also the warm-up
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step(entry.call, static)
    with torch.no_grad():
        for to, tensor in zip(static, fresh):
            to.copy_(tensor)
    graph.replay()
    assert_close(found, expected)


def test_a_gpu_other_than_the_current_one(gpu, entry):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    inputs = entry.inputs("cuda:0")
    found = step(entry.call, [t.detach().to("cuda:1").requires_grad_(t.requires_grad) for t in inputs])
    assert torch.cuda.current_device() == 0
    assert {tensor.device.index for tensor in found} == {1}
    assert_close([tensor.to("cuda:0") for tensor in found], step(entry.call, inputs))
