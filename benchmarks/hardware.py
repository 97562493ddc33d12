"""What differs between devices: waiting for work, replaying it, counting memory, and how fast it could be."""

import gc
import time
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

Work = Callable[[], Any]
WARM_UP_RUNS = 3
GRAPH_REPLAYS = 10  # per wait for the device, which would else count for much of a short step
LIMIT_RUNS = 5
MATRIX_SIZE = {"cpu": 1536, "cuda": 8192}
COPIED_BYTES = 2**27


def to_completion(work: Work, device: torch.device) -> Work:
    if device.type != "cuda":
        return work
    return lambda: (work(), torch.cuda.synchronize(device))


@cache
def capture_stream() -> torch.cuda.Stream:
    """A whole benchmark runs on it: autograd ties an input to the stream of its first use, and waits for that one."""
    return torch.cuda.Stream()


def as_graph(work: Work) -> Work:
    """What replays `work` GRAPH_REPLAYS times. Keep `work` alive meanwhile: the graph reads its tensors."""
    for _ in range(WARM_UP_RUNS):
        work()
    gc.collect()  # an earlier graph that was collected during the capture would break it
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=capture_stream()):
        work()
    return lambda: [graph.replay() for _ in range(GRAPH_REPLAYS)]


def peak_bytes(work: Work, device: torch.device) -> int:
    """The most memory that `work` holds from torch's allocator at once, its results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))


def best_seconds(work: Work, device: torch.device, runs: int = LIMIT_RUNS) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        to_completion(work, device)()
        return time.perf_counter() - start

    return min(seconds() for _ in range(runs))


@cache
def matmul_flops(dtype: torch.dtype, device: torch.device) -> float:
    """The rate of torch's own large matrix product."""
    size = MATRIX_SIZE[device.type]
    matrix = torch.randn(size, size, device=device).to(dtype)
    return 2 * size**3 / best_seconds(lambda: matrix @ matrix, device)


@cache
def bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written per second, in a large copy."""
    source = torch.ones(COPIED_BYTES, dtype=torch.uint8, device=device)
    target = source.clone()
    return 2 * COPIED_BYTES / best_seconds(lambda: target.copy_(source), device)
