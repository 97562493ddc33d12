"""Checks of the integer arguments that the routing ops take. Their values are checked by the kernels."""

import torch
from torch import Tensor

from neuroforest.ops.checks import check_tensor

MAX_GROUPS = 65_536


def checked_group_count(count: int, name: str = "count") -> int:
    if isinstance(count, bool) or not hasattr(type(count), "__index__"):
        raise TypeError(f"{name} must be an int, got {type(count).__name__}")
    if not 1 <= count <= MAX_GROUPS:
        raise ValueError(f"{name} must be from 1 to {MAX_GROUPS}, got {count}")
    return count if isinstance(count, (int, torch.SymInt)) else int(count)


def as_indices(name: str, tensor: Tensor, device: torch.device | None = None) -> Tensor:
    """An integer or boolean tensor as int64."""
    check_tensor(name, tensor)
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} must be on the device of the other inputs, {device}, got {tensor.device}")
    if tensor.dtype == torch.int64:
        return tensor
    if tensor.is_floating_point() or tensor.is_complex():
        raise TypeError(f"{name} must hold integers, got {tensor.dtype}")
    return tensor.long()
