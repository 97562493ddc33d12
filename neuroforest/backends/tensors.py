"""Small conversions and rules of precision that back ends share."""

from typing import overload

import torch
from torch import Tensor


def wide_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of sums over such a tensor."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def allows_tf32(dtype: torch.dtype) -> bool:
    # The older allow_tf32 raises once this setting has been used.
    return dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"


@overload
def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor: ...
@overload
def cast(tensor: None, dtype: torch.dtype) -> None: ...
def cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def empty_if(wanted: bool, like: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
    return torch.empty_like(like, dtype=dtype) if wanted and like is not None else None
