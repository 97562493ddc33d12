"""Which back end serves a device."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Protocol

import torch

from neuroforest.backends.interface import NOT_BUILT, Backend
from neuroforest.backends.settings import check_choice

BACKENDS = ("cuda", "triton", "cpu", "reference")
AUTOMATIC = "auto"
NO_DEVICE = "torch sees no CUDA device"
PREFERRED = {"cuda": ("cuda", "triton"), "cpu": ("cpu",)}


class Package(Protocol):
    """The top of a back end that has kernels."""

    def why_unavailable(self, device: torch.device) -> str | None: ...

    def summary(self) -> str: ...

    def load(self) -> Backend: ...


def package_of(name: str) -> Package:
    """Imported on demand, since each brings a native module or a compiler."""
    if name == "cpu":
        from neuroforest.backends import cpu

        return cpu
    if name == "cuda":
        from neuroforest.backends import cuda

        return cuda
    if name == "triton":
        from neuroforest.backends import triton

        return triton
    raise ValueError(f"the {name} back end has no kernels")


def _checked(name: str, source: str) -> str:
    check_choice(source, name, (*BACKENDS, AUTOMATIC))
    return name


class _Request(threading.local):
    def __init__(self) -> None:
        self.name: str | None = None


_request = _Request()


def requested_backend() -> str:
    """What the user asked for in this thread: a back end, or "auto"."""
    if name := _request.name:
        return name
    name = os.environ.get("NEUROFOREST_BACKEND")
    return _checked(name, "NEUROFOREST_BACKEND") if name else AUTOMATIC


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """A context manager that forces a back end in this thread. An op that it cannot run is an error.

    Args:
        name: "cuda", "triton", "cpu", "reference", or "auto" for the fastest that can run
    """
    previous, _request.name = _request.name, _checked(name, "the back end")
    try:
        # Checkpointing repeats forward passes during backward, and autograd's threads would miss the request.
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        _request.name = previous


def why_unavailable(name: str, device: torch.device) -> str | None:
    if name == "reference":
        return None
    if device.type == "cuda" and not torch.cuda.is_available():
        return NO_DEVICE  # a fake tensor can claim one
    return package_of(name).why_unavailable(device)


def usable(device: torch.device) -> Iterator[str]:
    """The back ends that can run on the device, the fastest first."""
    yield from (name for name in PREFERRED.get(device.type, ()) if not why_unavailable(name, device))
    yield "reference"


def next_after(name: str, device: torch.device) -> str:
    names = list(usable(device))
    return names[names.index(name) + 1]


@cache
def resolve(request: str, device: torch.device) -> str:
    if request != AUTOMATIC:
        if reason := why_unavailable(request, device):
            raise RuntimeError(f"the {request} back end was requested but cannot run on {device}: {reason}")
        return request
    chosen = next(usable(device))
    fastest, *_ = PREFERRED.get(device.type, [chosen])
    if chosen != fastest and (reason := why_unavailable(fastest, device)) not in (NOT_BUILT, NO_DEVICE):
        message = f"neuroforest's {fastest} kernels cannot run on {device}, so the {chosen} back end does: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return chosen


def backend_for(device: torch.device | str) -> str:
    """The name of the back end that ops on `device` would use now."""
    return resolve(requested_backend(), torch.device(device))
