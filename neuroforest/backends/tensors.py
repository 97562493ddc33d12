"""Small conversions and rules of precision that back ends share."""

from typing import overload

import torch
from torch import Tensor

from neuroforest._torch import cuda_matmul_precision, may_autocast_cpu_or_cuda

ALIGNMENT = 16  # bytes: a GPU's widest load


def wide_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of sums over such a tensor."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def allows_tf32(dtype: torch.dtype) -> bool:
    # The older allow_tf32 raises once this setting has been used.
    return dtype == torch.float32 and cuda_matmul_precision() == "tf32"


def autocast_device(tensor: Tensor) -> str | None:
    """The tensor's type of device, if autocast is on there."""
    if (tensor.is_cpu or tensor.is_cuda) and not may_autocast_cpu_or_cuda():
        return None
    device = tensor.device.type
    # The compiler of torch 2.11 cannot trace the proper question.
    has_autocast = device != "meta" if torch.compiler.is_compiling() else torch.amp.is_autocast_available(device)
    return device if has_autocast and torch.is_autocast_enabled(device) else None


@overload
def aligned(tensor: Tensor) -> Tensor: ...
@overload
def aligned(tensor: None) -> None: ...
def aligned(tensor: Tensor | None) -> Tensor | None:
    """Kernels then load whole vectors, and Triton compiles one variant whatever the address."""
    return tensor.clone() if tensor is not None and tensor.data_ptr() % ALIGNMENT else tensor


@overload
def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor: ...
@overload
def cast(tensor: None, dtype: torch.dtype) -> None: ...
def cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def widened(tensor: Tensor) -> Tensor:
    return cast(tensor, wide_dtype(tensor))


def empty_if(wanted: bool, like: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
    return torch.empty_like(like, dtype=dtype) if wanted and like is not None else None
