"""Hand-written CUDA kernels."""

import torch

from neuroforest.backends.cuda import runtime

NOT_BUILT = "the package was built without nvcc"


def why_unavailable(device: torch.device) -> str | None:
    if device.type != runtime.DEVICE_TYPE:
        return "it needs CUDA tensors"
    if runtime.native is None:
        return NOT_BUILT
    error = runtime.native.try_device(runtime.stream(torch.empty(0, device=device)))
    return f"{error} (built for {runtime.native.architectures})" if error else None


def summary() -> str:
    return f"none, {NOT_BUILT}" if runtime.native is None else f"built for {runtime.native.architectures}"
