"""Hand-written CUDA kernels."""

import torch

from neuroforest.backends.cuda import runtime
from neuroforest.backends.interface import NOT_BUILT, Backend


def why_unavailable(device: torch.device) -> str | None:
    if device.type != runtime.DEVICE_TYPE:
        return "it needs CUDA tensors"
    if runtime.native is None:
        return runtime.LOAD_ERROR or NOT_BUILT
    error = runtime.native.try_device(runtime.stream(torch.empty(0, device=device)))
    return f"{error} (built for {runtime.native.architectures})" if error else None


def summary() -> str:
    if runtime.native is None:
        return f"none, {runtime.LOAD_ERROR or NOT_BUILT}"
    return f"built for {runtime.native.architectures}"


def load() -> Backend:
    from neuroforest.backends.cuda.backend import BACKEND

    return BACKEND
