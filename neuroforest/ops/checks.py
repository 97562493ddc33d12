"""Argument checks. Each error names the argument and what was expected."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from neuroforest.backends.tensors import autocast_device

MAX_DEPTH = 16
AUTOCAST_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
FLOAT_DTYPES = (*AUTOCAST_DTYPES, torch.float64)


def check_depth(depth: int, name: str = "depth") -> None:
    if not 1 <= depth <= MAX_DEPTH:
        raise ValueError(f"{name} must be from 1 to {MAX_DEPTH}, got {depth}")


def check_tensor(name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a Tensor, got {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")


def check_shape(name: str, tensor: Tensor, expected: Sequence[int], meaning: str) -> None:
    if tensor.shape != expected:
        raise ValueError(f"{name} must have shape {meaning} = {list(expected)}, got {list(tensor.shape)}")


def check_device(name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    if tensor.device != first.device:
        raise ValueError(f"{name} must be on the device of {first_name}, {first.device}, got {tensor.device}")


def check_float(name: str, tensor: Tensor, first_name: str, first: Tensor, mixed: bool) -> None:
    """`mixed` allows any of the dtypes that autocast converts."""
    dtype = tensor.dtype
    if mixed:
        if dtype not in AUTOCAST_DTYPES:
            raise TypeError(f"{name} must be float32, bfloat16 or float16 under autocast, got {dtype}")
    elif dtype != first.dtype:
        raise TypeError(f"{name} must have the dtype of {first_name}, {first.dtype}, got {dtype}")
    elif dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} must be float32, bfloat16, float16 or float64, got {dtype}")


def check_floats(names: Sequence[str], tensors: Sequence[Any], optional: Sequence[str] = ()) -> torch.dtype | None:
    """Check that the tensors share a device and a floating dtype. Returns autocast's dtype where it applies."""
    first = tensors[0]
    check_tensor(names[0], first)
    dtype, device, autocast_on = first.dtype, first.device, autocast_device(first)
    autocast = torch.get_autocast_dtype(autocast_on) if autocast_on and dtype in AUTOCAST_DTYPES else None
    check_float(names[0], first, names[0], first, autocast is not None)
    for place in range(1, len(tensors)):
        name, tensor = names[place], tensors[place]
        if tensor is not None or name not in optional:
            check_tensor(name, tensor)
            if tensor.dtype != dtype or tensor.device != device:
                check_float(name, tensor, names[0], first, autocast is not None)
                check_device(name, tensor, names[0], first)
    return autocast
