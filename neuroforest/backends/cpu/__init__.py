"""C++ kernels with SIMD and threads."""

import torch

from neuroforest.backends.interface import Backend

# The native module loads after torch, and so finds torch's OpenMP runtime in place.
try:
    from neuroforest.backends.cpu import runtime
except ImportError as error:
    _LOAD_ERROR: str | None = f"its native module did not load ({error}); install the package with pip"
else:
    _LOAD_ERROR = None


def why_unavailable(device: torch.device) -> str | None:
    return _LOAD_ERROR if device.type == "cpu" else "it runs on CPU tensors only"


def summary() -> str:
    if _LOAD_ERROR:
        return f"none: {_LOAD_ERROR}"
    return f"{runtime.instruction_set()} (this processor runs {', '.join(runtime.SUPPORTED)})"


def load() -> Backend:
    from neuroforest.backends.cpu.backend import BACKEND

    return BACKEND
