"""The processes that train one model together, and the device that each uses."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    """This process's place among its peers. With a count of 1 nothing is communicated."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @classmethod
    def alone(cls, device: str | torch.device | None = None) -> Processes:
        return cls(choose_device(device))

    @property
    def leads(self) -> bool:
        """The leader alone prints and writes files."""
        return self.rank == 0

    def mean(self, value: Tensor) -> float:
        if self.count > 1:
            dist.all_reduce(value)
        return value.item() / self.count

    def greatest(self, *values: int) -> list[int]:
        """The maximum of each value over the processes."""
        tensor = torch.tensor(values, dtype=torch.int64)
        if self.count > 1:
            tensor = tensor.to(self.device)
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def wait_for_all(self) -> None:
        self.greatest(0)

    def leaders(self, value: T) -> T:
        """The leader's `value`, in every process."""
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def share_buffers(self, model: nn.Module) -> None:
        """Batch statistics differ between replicas, which see different rows; take the leader's."""
        if self.count > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)


@contextmanager
def launched_processes(device: str | None = None) -> Iterator[Processes]:
    """Join the process group that torchrun describes in the environment, if there is one."""
    chosen = choose_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(chosen)
        return
    if chosen.type == "cuda":
        chosen = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(chosen)
    # The group's threads end only with its last reference, and one that outlives Python can abort the process.
    # This module's default arguments would hold the group for good if torch imported it later.
    import_module("torch.distributed.nn")
    dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield Processes(chosen, dist.get_rank(), dist.get_world_size())
    finally:
        gc.collect()  # a DistributedDataParallel in a cycle holds the group too
        dist.destroy_process_group()


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device named or, by default, the current GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu, cuda or cuda:N; got {name!r}")
    if device.type == "cpu":
        return torch.device("cpu")
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device} is not there: torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
