"""Which back end serves a device."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

import torch

BACKENDS = ("cuda", "triton", "cpu", "reference")
AUTOMATIC = "auto"
PREFERRED = {"cuda": ("cuda", "triton"), "cpu": ("cpu",)}


def _checked(name: str, source: str) -> str:
    if name not in (*BACKENDS, AUTOMATIC):
        raise ValueError(f"{source} must be one of {', '.join(BACKENDS)} or {AUTOMATIC}, got {name!r}")
    return name


class _Request(threading.local):
    def __init__(self) -> None:
        self.name: str | None = None


_request = _Request()


def requested_backend() -> str:
    """What the user asked for in this thread: a back end, or "auto"."""
    return _request.name or _checked(os.environ.get("NEUROFOREST_BACKEND") or AUTOMATIC, "NEUROFOREST_BACKEND")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force a back end in this thread. An op that it cannot run is an error, never a silent switch."""
    previous, _request.name = _request.name, _checked(name, "the back end")
    try:
        # Checkpointing repeats forward passes during backward, and autograd's threads would miss the request.
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        _request.name = previous


def why_unavailable(name: str, device: torch.device) -> str | None:
    if device.type == "cuda" and name != "reference" and not torch.cuda.is_available():
        return "torch sees no CUDA device"  # a fake tensor can claim one
    reason: str | None = import_module(f"neuroforest.backends.{name}").why_unavailable(device)
    return reason


@cache
def resolve(request: str, device: torch.device) -> str:
    if request != AUTOMATIC:
        if reason := why_unavailable(request, device):
            raise RuntimeError(f"the {request} back end was requested but cannot run on {device}: {reason}")
        return request
    usable = (name for name in PREFERRED.get(device.type, ()) if not why_unavailable(name, device))
    return next(usable, "reference")


def backend_for(device: torch.device | str) -> str:
    """The name of the back end that ops on `device` would use now."""
    return resolve(requested_backend(), torch.device(device))
