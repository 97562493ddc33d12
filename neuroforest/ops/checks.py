"""Argument checks. Each error names the argument and what was expected."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.gates import GATES

MAX_DEPTH = 16
AUTOCAST_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
FLOAT_DTYPES = (*AUTOCAST_DTYPES, torch.float64)


def check_depth(depth: int, name: str = "depth") -> None:
    if not 1 <= depth <= MAX_DEPTH:
        raise ValueError(f"{name} must be from 1 to {MAX_DEPTH}, got {depth}")


def gate_number(gate: str) -> int:
    if gate not in GATES:
        raise ValueError(f"gate must be one of {', '.join(GATES)}, got {gate!r}")
    return GATES.index(gate)


def check_tensor(name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a Tensor, got {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")


def check_shape(name: str, tensor: Tensor, expected: Sequence[int], meaning: str) -> None:
    if tensor.shape != expected:
        raise ValueError(f"{name} must have shape {meaning} = {list(expected)}, got {list(tensor.shape)}")


def check_floats(
    names: Sequence[str], tensors: Sequence[Tensor | None], optional: Sequence[str] = ()
) -> torch.dtype | None:
    """Check that the tensors share a device and a floating dtype. Returns autocast's dtype where it applies."""
    first = tensors[0]
    check_tensor(names[0], first)
    assert first is not None
    dtype, device = first.dtype, first.device
    if dtype not in FLOAT_DTYPES:
        raise TypeError(f"{names[0]} must be float32, bfloat16, float16 or float64, got {dtype}")
    autocast = None
    if torch._C._is_any_autocast_enabled() and dtype in AUTOCAST_DTYPES and not first.is_meta:
        autocast = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
    for name, tensor in zip(names[1:], tensors[1:]):
        if tensor is None and name in optional:
            continue
        check_tensor(name, tensor)
        assert tensor is not None
        if tensor.dtype != dtype and not (autocast is not None and tensor.dtype in AUTOCAST_DTYPES):
            raise TypeError(f"{name} must have the dtype of {names[0]}, {dtype}, got {tensor.dtype}")
        if tensor.device != device:
            raise ValueError(f"{name} must be on the device of {names[0]}, {device}, got {tensor.device}")
    return autocast
