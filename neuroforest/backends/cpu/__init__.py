"""C++ kernels with SIMD and threads."""

import torch


def why_unavailable(device: torch.device) -> str | None:
    return "its kernels are not written yet"


def summary() -> str:
    return "none"
