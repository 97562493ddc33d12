"""Two pretend GPUs, for the code above the kernels. They model no streams, allocator, cuDNN or autocast."""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.optim import Optimizer

from neuroforest.backends import choice
from tests.emulator import emulated_cuda
from tests.pretend_gpu.graphs import Execution, Graph
from tests.pretend_gpu.placement import CPU, Placement

GPUS = 2


class _Thread(threading.local):
    current_index = 0
    running_on = CPU  # the device of the call that is under way
    graph = None  # the one that this thread is capturing


class Host:
    """What torch.cuda keeps track of."""

    def __init__(self):
        self.thread = _Thread()
        self.generators = tuple(torch.Generator() for _ in range(GPUS))
        self.capture = None
        self.waits = 0

    @contextmanager
    def attached(self):
        """torch's modes belong to one thread, so each thread that uses the GPUs enters this."""
        with Placement(self), Execution(self):
            yield

    def indexed(self, device):
        device = torch.device(device)
        if device.type == "cuda" and device.index is None:
            return torch.device("cuda", self.thread.current_index)
        return device

    def wait(self, what):
        if self.thread.graph or (self.capture and self.capture.mode == "global"):
            raise RuntimeError(f"{what} is not permitted while a CUDA graph is captured")
        self.waits += 1

    def generator(self, device):
        if self.capture and self.capture.index == device.index and not self.thread.graph:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly")
        return self.generators[device.index]

    @contextmanager
    def on_device(self, device):
        previous, self.thread.current_index = self.thread.current_index, self.indexed(device).index
        try:
            yield
        finally:
            self.thread.current_index = previous

    @contextmanager
    def capturing(self, graph, stream=None, capture_error_mode="global"):
        if self.capture:
            raise RuntimeError("only one capture may be under way at a time in the process")
        self.capture = SimpleNamespace(mode=capture_error_mode, index=self.thread.current_index)
        generator, self.thread.graph = self.generators[self.capture.index], graph
        state = generator.get_state()
        try:
            yield
        finally:
            self.capture = self.thread.graph = None
        generator.set_state(state)
        graph.undo()


def _torch_patches(host):
    stream = SimpleNamespace(wait_stream=lambda other: None, is_capturing=lambda: host.thread.graph is not None)
    yield patch.multiple(
        torch.cuda,
        init=lambda: None,
        is_available=lambda: True,
        is_bf16_supported=lambda including_emulation=True: True,
        mem_get_info=lambda device=None: (80 << 30, 80 << 30),
        default_generators=host.generators,
        device=host.on_device,
        device_count=lambda: GPUS,
        current_device=lambda: host.thread.current_index,
        Stream=lambda: stream,
        stream=nullcontext,
        current_stream=lambda: stream,
        is_current_stream_capturing=stream.is_capturing,
        CUDAGraph=Graph,
        graph=host.capturing,
    )
    # Optimisers ask these whether they are being captured, and sort their tensors by device in C++.
    yield patch.multiple(
        torch.accelerator, current_accelerator=lambda **_: torch.device("cuda"), current_stream=lambda: stream
    )
    group = Optimizer._group_tensors_by_device_and_dtype

    def regroup(lists, with_indices=False):
        return {(lists[0][0].device, dtype): found for (_, dtype), found in group(lists, with_indices).items()}

    yield patch.object(Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(regroup))


def _backend_patches(emulated):
    """Ops find CPU tensors where the rest of the package sees a GPU, so both kinds of device must choose alike."""
    if emulated:
        yield emulated_cuda()
    yield patch.dict(choice.PREFERRED, dict.fromkeys(["cpu", "cuda"], choice.PREFERRED["cuda" if emulated else "cpu"]))
    why_unavailable = choice.why_unavailable
    yield patch.object(choice, "why_unavailable", lambda name, device: why_unavailable(name, CPU))


@contextmanager
def pretend_gpus(*, emulated=False):
    """Ops run on the CPU kernels or, if `emulated`, on the far slower emulated CUDA kernels."""
    import torch._dynamo  # noqa: F401 (optimisers import it, and it must not settle on what it would see inside)

    host = Host()
    with ExitStack() as stack:
        stack.callback(choice.resolve.cache_clear)
        for change in (*_backend_patches(emulated), *_torch_patches(host), host.attached()):
            stack.enter_context(change)
        choice.resolve.cache_clear()
        yield host
