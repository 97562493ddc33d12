"""Borrowing what torch keeps for the whole process, so that fits in several threads repeat as they do alone."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.backends import cudnn

CPU = torch.device("cpu")

_generator_locks: dict[torch.device, threading.RLock] = {}
os.register_at_fork(after_in_child=_generator_locks.clear)  # their holders do not live on in the child


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Have `device`'s default generator to ourselves, seeded, and leave it as it was. Take the CPU's before a GPU's.

    Dropout and torch's initialisers take no other generator, and a CUDA graph that is being captured claims it.
    """
    with _generator_locks.setdefault(device, threading.RLock()):
        generator = _default_generator(device)
        state = generator.get_state()
        try:
            generator.manual_seed(seed)
            yield
        finally:
            generator.set_state(state)


def _default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cpu":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[device.index]


@contextmanager
def plain_torch() -> Iterator[None]:
    """torch as it starts, whatever the caller has set: gradients on, no autocast, new tensors float32 on the CPU."""
    on_cpu = nullcontext() if torch.get_default_device() == CPU else CPU  # as a context, a device slows every call
    with torch.inference_mode(False), torch.enable_grad(), without_autocast(), _float32_by_default, on_cpu:
        yield


@contextmanager
def without_autocast() -> Iterator[None]:
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


class _Borrowed:
    """Holds a setting of the whole process at `value`. The user's comes back when the last thread inside has left."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], None], value: Any) -> None:
        self.read, self.write, self.value = read, write, value
        self.lock = threading.Lock()
        self.users = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.before = self.read()
                self.write(self.value)
            self.users += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users and self.before != self.value:
                self.write(self.before)


def _set_cudnn(settings: tuple[bool, bool]) -> None:
    cudnn.deterministic, cudnn.benchmark = settings


deterministic_cudnn = _Borrowed(lambda: (cudnn.deterministic, cudnn.benchmark), _set_cudnn, (True, False))
no_garbage_collection = _Borrowed(gc.isenabled, lambda on: gc.enable() if on else gc.disable(), False)
_float32_by_default = _Borrowed(torch.get_default_dtype, torch.set_default_dtype, torch.float32)
