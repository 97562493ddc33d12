"""Borrowing what torch keeps for the whole process, so that fits in several threads repeat as they do alone."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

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


class _DeterministicCudnn:
    """Makes convolutions repeat. The user's settings come back when the last of the threads inside has left."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.before = cudnn.deterministic, cudnn.benchmark
                cudnn.deterministic, cudnn.benchmark = True, False
            self.users += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                cudnn.deterministic, cudnn.benchmark = self.before


deterministic_cudnn = _DeterministicCudnn()
